#include "experiment/pod.h"

#include <utility>

namespace fedagg::experiment {

namespace fs = std::filesystem;

Status CopyFilesToPod(Pod& pod, Duration timeout, const std::stop_token& stop) {
  Argv pack = {"tar",
               "--create",
               "--dereference",
               "--hard-dereference",
               "--mode=u+rwX",
               "--directory=" + pod.folder.string(),
               "--"};
  std::ranges::move(std::exchange(pod.files, {}), std::back_inserter(pack));
  const Argv unpack = {"tar", "--extract", "--directory", kStageFolder,
                       fmt::format("--one-top-level={}", kStagedFiles)};
  const ProcessChain copy{.programs = {pack, pod.cluster->Exec(pod.name, kStager, unpack)},
                          .timeout = timeout,
                          .stop = stop};
  FEDAGG_TRY(copy.Run().In("copying the files of " + pod.role));
  // The stager may exit before this command returns. So only the pod's state shows whether it
  // worked.
  (void)ProcessChain{{pod.cluster->Exec(pod.name, kStager, {"touch", kStagedMark})}}.Run();
  return {};
}

Status SaveLogs(const Pod& pod, const fs::path& folder, bool with_description) {
  const auto save = [&](const Argv& arguments, std::string_view suffix) -> Status {
    const ProcessChain fetch{.programs = {pod.cluster->Kubectl(arguments)},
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

}  // namespace fedagg::experiment
