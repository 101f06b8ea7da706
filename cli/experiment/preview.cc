#include "cli/experiment/preview.h"

#include <yaml-cpp/yaml.h>

#include "cli/experiment/entrance.h"

namespace fedagg::cli::experiment {
namespace {

using json::Json;

// NOLINTNEXTLINE(misc-no-recursion): only as deep as our own manifests.
void Emit(const Json& value, YAML::Emitter& out) {
  if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get_ref<const std::string&>();
  } else if (value.is_primitive()) {
    out << value.dump();
  } else {
    out << (value.is_object() ? YAML::BeginMap : YAML::BeginSeq);
    for (const auto& [key, member] : value.items()) {
      if (value.is_object()) out << key;
      Emit(member, out);
    }
    out << (value.is_object() ? YAML::EndMap : YAML::EndSeq);
  }
}

std::string Documents(const Place& place, std::vector<Json> objects) {
  std::string text;
  for (Json& object : objects) {
    if (!place.name_space.empty()) object["metadata"]["namespace"] = place.name_space;
    YAML::Emitter out;
    Emit(object, out);
    text += fmt::format("---\n# context: {}\n{}\n", Printable(place.context), out.c_str());
  }
  return text;
}

}  // namespace

std::string Preview(const Spec& spec, const Staging& staging) {
  const Blueprint trial{spec, staging, "00000000", staging.first_seed};
  const Credentials credentials{"<the trial's CA>",
                                {"<certificate>", "<key>"},
                                "<roster>",
                                std::vector<std::string>(staging.parties, "<token>")};
  const Place& home = spec.places.front();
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

}  // namespace fedagg::cli::experiment
