#include "experiment/process_chain.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <deque>

#include "core/concurrency/blocking_queue.h"
#include "core/io/file.h"
#include "core/system/child_process.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg::experiment {
namespace {

constexpr size_t kMaxOutputBytes = size_t{256} << 20;

// Unlike a pipe, it never makes a writer wait for a reader.
Result<Descriptor> MemoryFile(std::string_view text = "") {
  Descriptor file(memfd_create("fedagg", MFD_CLOEXEC));
  if (pwrite(file.number(), text.data(), text.size(), 0) == std::ssize(text)) return file;
  return Fail("cannot make a file in memory: {}", ErrnoText());
}

Result<Descriptor> OpenOutput(const std::filesystem::path& path) {
  if (path.empty()) return MemoryFile();
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.number() >= 0) return file;
  return Fail("cannot write {}: {}", path.string(), ErrnoText());
}

Result<std::string> Contents(const Descriptor& file) {
  return File::ReadAll(file.PinnedPath(), kMaxOutputBytes);
}

Error ErrorFromStderr(const std::string& program, const Error& end, const Descriptor& errors) {
  const Result<std::string> said = Contents(errors);
  std::string_view text = said.ok() ? *said : std::string_view();
  // These only follow the cause.
  for (const char* sequel : {"command terminated with exit code", "tar: Exiting with failure"}) {
    text = text.substr(0, text.rfind(sequel));
  }
  if (LastLine(text).empty()) return Fail("{} {}", program, end.message);
  return {Truncate(LastLine(text), 1000)};
}

std::string QuotedForShell(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_=+.,:/@").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('"'"')" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

Result<std::string> ProcessChain::Run() const {
  const TimePoint deadline = Clock::now() + timeout;
  const Descriptor sink = FEDAGG_TRY(OpenOutput(output));
  std::optional<Descriptor> source = FEDAGG_TRY(MemoryFile(input));
  BlockingQueue<Status> ends;
  std::deque<Descriptor> errors;
  std::vector<std::unique_ptr<ChildProcess>> children;
  for (const Argv& program : programs) {
    const bool is_last = &program == &programs.back();
    std::array<int, 2> link = {-1, -1};
    if (!is_last && pipe2(link.data(), O_CLOEXEC) != 0)
      return Fail("cannot make a pipe: {}", ErrnoText());
    Descriptor reading(link[0]);
    const Descriptor writing(link[1]);
    const Descriptor& said = errors.emplace_back(FEDAGG_TRY(MemoryFile()));
    const ChildProcess::Launch launch{.arguments = program,
                                      .input = source->number(),
                                      .output = (is_last ? sink : writing).number(),
                                      .errors = said.number()};
    children.push_back(FEDAGG_TRY(ChildProcess::Start(launch, [&](const Status& end) {
      ends.Post(end.ok() ? end : ErrorFromStderr(program.front(), end.error(), said));
    })));
    source.emplace(std::move(reading));
  }

  const std::stop_callback on_stop(stop, [&] { ends.Post(Interrupted()); });
  std::string failures;  // One that fails takes its neighbours along, in any order.
  for (size_t running = children.size(); running > 0; --running) {
    const std::optional<Status> end = ends.Take(deadline);
    if (stop.stop_requested()) return Interrupted();
    if (!end) return Fail("it was not done within {}", FormatDuration(timeout));
    if (!end->ok()) failures += (failures.empty() ? "" : "; ") + end->error().message;
  }
  if (!failures.empty()) return Error{failures};
  return output.empty() ? Contents(sink) : std::string();
}

Status ProcessChain::RunWithRetries() const {
  for (int attempt = 1;; ++attempt) {
    const Result<std::string> done = Run();
    if (done.ok()) return {};
    if (attempt == 3) return done.error();
    FEDAGG_TRY(Sleep(std::chrono::seconds(2), stop));
  }
}

std::string ProcessChain::ForShell() const {
  std::string line;
  for (const Argv& program : programs) {
    if (!line.empty()) line += "| ";
    for (const std::string& word : program) line += QuotedForShell(word) + " ";
  }
  return std::string(Trim(line));
}

std::string_view LastLine(std::string_view text) {
  text = Trim(text);
  return Trim(text.substr(text.rfind('\n') + 1));
}

}  // namespace fedagg::experiment
