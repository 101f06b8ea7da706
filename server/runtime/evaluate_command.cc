#include "server/runtime/evaluate_command.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/concurrency/blocking_queue.h"
#include "core/io/file.h"
#include "core/log/background_writer.h"
#include "core/system/child_process.h"
#include "server/store/json.h"

namespace fedagg {
namespace {

// Only the end of the output counts, so a command may print what it likes before.
constexpr size_t kKeptOutputBytes = size_t{1} << 20;
constexpr Duration kPollInterval = std::chrono::milliseconds(10);

struct Pipe {
  static Result<Pipe> Open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return Fail("cannot make a pipe: {}", ErrnoText());
    return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
  }

  // Empty if nothing is waiting.
  std::string ReadSome() const {
    pollfd readable{reading.number(), POLLIN};
    if (poll(&readable, 1, 0) <= 0) return "";
    std::array<char, 65536> block;
    const ssize_t count = read(reading.number(), block.data(), block.size());
    return {block.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
  }

  Descriptor reading;
  Descriptor writing;
};

// The command's standard error goes through `log`, so that a log that nobody reads cannot block it.
Result<ScalarMap> Run(ChildProcess::Launch launch, BackgroundWriter& log,
                      const std::stop_token& stop) {
  const Pipe results = FEDAGG_TRY(Pipe::Open());
  const Pipe errors = FEDAGG_TRY(Pipe::Open());
  launch.output = results.writing.number();
  launch.errors = errors.writing.number();
  BlockingQueue<Status> ending;
  auto child = FEDAGG_TRY(
      ChildProcess::Start(std::move(launch), [&](Status end) { ending.Post(std::move(end)); }));

  std::string output;
  // Gives whether anything was waiting.
  const auto take_output = [&] {
    const std::string result = results.ReadSome();
    output += result;
    if (output.size() > 2 * kKeptOutputBytes) output.erase(0, output.size() - kKeptOutputBytes);
    const std::string error = errors.ReadSome();
    if (!error.empty()) log.Write(error);
    return !result.empty() || !error.empty();
  };
  std::optional<Status> end;
  while (!end) {
    if (stop.stop_requested()) return Fail("it was stopped");
    end = ending.Take(Clock::now() + (take_output() ? Duration() : kPollInterval));
  }
  child.reset();  // And with it whatever it left running.
  while (take_output() && !stop.stop_requested()) {
  }
  if (!end->ok()) return Fail("it {}", end->error().message);
  return MetricsFromJson(output);
}

}  // namespace

Evaluator EvaluateWith(std::string command) {
  return [command = std::move(command), log = std::make_shared<BackgroundWriter>(STDERR_FILENO)](
             const std::filesystem::path& model, uint64_t round, const std::stop_token& stop) {
    std::error_code ignored;
    return Run({.arguments = {"/bin/sh", "-c", command},
                .variables = {"FEDAGG_MODEL=" + std::filesystem::absolute(model, ignored).string(),
                              fmt::format("FEDAGG_ROUND={}", round)}},
               *log, stop);
  };
}

}  // namespace fedagg
