#include "experiment/preview.h"

#include "experiment/server_endpoint.h"
#include "experiment/yaml_writer.h"

namespace fedagg::experiment {
namespace {

using json::Json;

std::string Documents(const KubeContext& kube_context, std::vector<Json> objects) {
  std::string text;
  for (Json& object : objects) {
    if (!kube_context.name_space.empty()) object["metadata"]["namespace"] = kube_context.name_space;
    text +=
        fmt::format("---\n# context: {}\n{}", EscapeControl(kube_context.context), ToYaml(object));
  }
  return text;
}

}  // namespace

std::string Preview(const Spec& spec, const Staging& staging) {
  const TrialManifests trial{spec, staging, "00000000", staging.first_seed};
  const Credentials credentials{"<the trial's CA>",
                                {"<certificate>", "<key>"},
                                "<roster>",
                                std::vector<std::string>(staging.parties, "<token>")};
  const KubeContext& server_cluster = spec.contexts.front();
  const Exposure exposure = ChooseExposure(spec, /*has_routes=*/false);
  std::string text = Documents(server_cluster, {trial.Service(exposure)});
  if (exposure == Exposure::kRoute) text += Documents(server_cluster, {trial.Route()});
  text += Documents(server_cluster, trial.Aggregator(credentials, UserChosenBy::kFedagg));
  for (size_t index = 0; index < staging.parties; ++index) {
    text += Documents(spec.contexts[trial.ContextOf(index)],
                      trial.Party(index, "<host:port>", credentials, UserChosenBy::kFedagg));
  }
  return text;
}

}  // namespace fedagg::experiment
