#include "experiment/process_chain.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/concurrency/deadline.h"
#include "core/io/file.h"
#include "core/system/subprocess.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg::experiment {
namespace {

constexpr size_t kMaxOutputBytes = size_t{256} << 20;
constexpr size_t kKeptErrorBytes = size_t{1} << 20;

// Returns a file that holds `text`. Unlike a pipe, it takes text of any length without a reader.
Result<Descriptor> MemoryFile(std::string_view text) {
  Descriptor file(memfd_create("fedagg", MFD_CLOEXEC));
  if (pwrite(file.number(), text.data(), text.size(), 0) == std::ssize(text)) return file;
  return Fail("cannot make a file in memory: {}", ErrnoText());
}

Result<Descriptor> OpenOutput(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.number() >= 0) return file;
  return Fail("cannot write {}: {}", path.string(), ErrnoText());
}

Error ErrorFromStderr(const std::string& program, const Error& end, std::string_view text) {
  // kubectl and tar print these lines after the line that gives the cause.
  for (const char* trailer : {"command terminated with exit code", "tar: Exiting with failure"}) {
    text = text.substr(0, text.rfind(trailer));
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
  const Deadline deadline(timeout, stop);
  std::vector<std::string> errors(programs.size());
  std::vector<Subprocess> chain(programs.size());
  for (size_t i = 0; i < programs.size(); ++i) {
    chain[i] = {.launch = {.arguments = programs[i]},
                .on_errors = CaptureEnd(errors[i], kKeptErrorBytes)};
  }
  const Descriptor input_file = FEDAGG_TRY(MemoryFile(input));
  chain.front().launch.input = input_file.number();
  std::string printed;
  std::optional<Descriptor> output_file;
  if (output.empty()) {
    chain.back().on_output = CaptureAll(printed, kMaxOutputBytes);
  } else {
    chain.back().launch.output = output_file.emplace(FEDAGG_TRY(OpenOutput(output))).number();
  }

  const auto exits = RunSubprocesses(chain, deadline.token());
  if (stop.stop_requested()) return Interrupted();
  if (!exits.ok()) {
    if (!deadline.token().stop_requested()) return exits.error();
    return Fail("it was not done within {}", FormatDuration(timeout));
  }
  // A program that fails makes its neighbours fail too, in any order, so every failure is reported.
  std::string failures;
  for (const auto& [index, status] : *exits) {
    if (status.ok()) continue;
    if (!failures.empty()) failures += "; ";
    failures += ErrorFromStderr(programs[index].front(), status.error(), errors[index]).message;
  }
  if (!failures.empty()) return Error{failures};
  return printed;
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
