#include "cli/evaluate_command.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "core/base/child_process.h"
#include "core/base/mailbox.h"
#include "server/runtime/json.h"

namespace fedagg::cli {
namespace {

// Only the end of the output counts, so a command may print what it likes before.
constexpr size_t kKeptOutputBytes = size_t{1} << 20;
constexpr int kPollMilliseconds = 10;

// False if nothing came in time.
bool ReadSome(const Descriptor& pipe, int milliseconds, std::string& output) {
  pollfd readable{pipe.number(), POLLIN};
  std::array<char, 65536> block;
  if (poll(&readable, 1, milliseconds) <= 0) return false;
  const ssize_t count = read(pipe.number(), block.data(), block.size());
  if (count <= 0) return false;
  output.append(block.data(), count);
  if (output.size() > 2 * kKeptOutputBytes) output.erase(0, output.size() - kKeptOutputBytes);
  return true;
}

Result<ScalarMap> Run(ChildProcess::Launch launch, const std::stop_token& stop) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Fail("cannot make a pipe: {}", ErrnoText());
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  launch.output = writing.number();
  Mailbox<Status> ending;
  auto child = FEDAGG_TRY(
      ChildProcess::Start(std::move(launch), [&](Status end) { ending.Post(std::move(end)); }));

  std::string output;
  std::optional<Status> end;
  while (!(end = ending.Take(Clock::now()))) {
    if (stop.stop_requested()) return Fail("it was stopped");
    ReadSome(reading, kPollMilliseconds, output);
  }
  child.reset();  // And with it whatever it left running.
  if (!end->ok()) return Fail("it {}", end->error().message);
  while (ReadSome(reading, 0, output) && !stop.stop_requested()) {
  }
  return MetricsFromJson(output);
}

}  // namespace

Evaluator EvaluateWith(std::string command) {
  return [command = std::move(command)](const std::filesystem::path& model, uint64_t round,
                                        const std::stop_token& stop) {
    std::error_code ignored;
    return Run({.arguments = {"/bin/sh", "-c", command},
                .variables = {"FEDAGG_MODEL=" + std::filesystem::absolute(model, ignored).string(),
                              fmt::format("FEDAGG_ROUND={}", round)}},
               stop);
  };
}

}  // namespace fedagg::cli
