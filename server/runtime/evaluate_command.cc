#include "server/runtime/evaluate_command.h"

#include <unistd.h>

#include <memory>
#include <utility>

#include "core/log/background_writer.h"
#include "core/system/subprocess.h"
#include "server/store/evaluate_output.h"
#include "server/store/run_folder.h"

namespace fedagg {
namespace {

// The metrics are at the end of the output, so a command may print anything before them.
constexpr size_t kKeptOutputBytes = size_t{1} << 20;

// The command's standard error goes through `log`, so that a log that nobody reads cannot block the
// command.
Result<ScalarMap> RunEvaluateCommand(ChildProcess::Launch launch, BackgroundWriter& log,
                                     const std::stop_token& stop) {
  std::string output;
  const Subprocess command{.launch = std::move(launch),
                           .on_output = CaptureEnd(output, kKeptOutputBytes),
                           .on_errors = [&](std::string_view text) {
                             log.Write(text);
                             return Status();
                           }};
  const auto exits = RunSubprocesses({command}, stop);
  if (!exits.ok()) return stop.stop_requested() ? Fail("it was stopped") : exits.error();
  const Status& status = exits->front().status;
  if (!status.ok()) return Fail("it {}", status.error().message);
  return MetricsFromJson(output);
}

}  // namespace

ServerEvaluator EvaluateWith(std::string command, std::filesystem::path folder) {
  return [command = std::move(command), folder = std::move(folder),
          log = std::make_shared<BackgroundWriter>(STDERR_FILENO)](const GlobalModel& global,
                                                                   const std::stop_token& stop) {
    const uint64_t round = global.version.round;
    const std::filesystem::path model = CheckpointModelPath(folder, round);
    std::error_code ignored;
    return RunEvaluateCommand(
        {.arguments = {"/bin/sh", "-c", command},
         .variables = {"FEDAGG_MODEL=" + std::filesystem::absolute(model, ignored).string(),
                       fmt::format("FEDAGG_ROUND={}", round)}},
        *log, stop);
  };
}

}  // namespace fedagg
