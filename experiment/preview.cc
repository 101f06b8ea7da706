#include "experiment/preview.h"

#include "experiment/server_endpoint.h"
#include "experiment/yaml_writer.h"

namespace fedagg::experiment {
namespace {

using json::Json;

std::string Documents(const KubeContext& place, std::vector<Json> objects) {
  std::string text;
  for (Json& object : objects) {
    if (!place.name_space.empty()) object["metadata"]["namespace"] = place.name_space;
    text += fmt::format("---\n# context: {}\n{}", EscapeControl(place.context), ToYaml(object));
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
  const KubeContext& home = spec.places.front();
  const Exposure exposure = ChooseExposure(spec, /*has_routes=*/false);
  std::string text = Documents(home, {trial.Service(exposure)});
  if (exposure == Exposure::kRoute) text += Documents(home, {trial.Route()});
  text += Documents(home, trial.Aggregator(credentials, UserChosenBy::kUs));
  for (size_t index = 0; index < staging.parties; ++index) {
    text += Documents(spec.places[trial.PlaceOf(index)],
                      trial.Party(index, "<host:port>", credentials, UserChosenBy::kUs));
  }
  return text;
}

}  // namespace fedagg::experiment
