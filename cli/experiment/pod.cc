#include "cli/experiment/pod.h"

#include <utility>

namespace fedagg::cli::experiment {

namespace fs = std::filesystem;

Status Stage(Pod& pod, Duration timeout, const std::stop_token& stop) {
  Words pack = {"tar",
                "--create",
                "--dereference",
                "--hard-dereference",
                "--mode=u+rwX",
                "--directory=" + pod.folder.string(),
                "--"};
  std::ranges::move(std::exchange(pod.files, {}), std::back_inserter(pack));
  const Words unpack = {"tar", "--extract", "--directory", kStageFolder,
                        fmt::format("--one-top-level={}", kStagedFiles)};
  const Pipeline copy{.programs = {pack, pod.cluster->Exec(pod.name, kStager, unpack)},
                      .timeout = timeout,
                      .stop = stop};
  FEDAGG_TRY(copy.Run().In("copying the files of " + pod.role));
  // The container may end before it has answered, so only the pod's state tells how this went.
  (void)Pipeline{{pod.cluster->Exec(pod.name, kStager, {"touch", kStagedMark})}}.Run();
  return {};
}

Status SaveLogs(const Pod& pod, const fs::path& folder, bool with_description) {
  const auto save = [&](const Words& arguments, std::string_view suffix) -> Status {
    const Pipeline fetch{.programs = {pod.cluster->Kubectl(arguments)},
                         .output = folder / fmt::format("{}.{}", pod.role, suffix)};
    const Result<std::string> fetched = fetch.Run();
    if (fetched.ok()) return {};
    if (std::error_code ignored; fs::is_empty(fetch.output, ignored))
      fs::remove(fetch.output, ignored);
    return Fail("collecting the log of {}: {}", pod.role, fetched.error().message);
  };
  if (pod.state.has_log) FEDAGG_TRY(save({"logs", pod.name, "--container", kMainContainer}, "out"));
  return with_description ? save({"describe", "pod", pod.name}, "pod") : Status();
}

}  // namespace fedagg::cli::experiment
