#include "server/store/manifest.h"

#include <span>
#include <stdexcept>

#include "core/text/text.h"
#include "server/store/json_values.h"

namespace fedagg {
namespace {

using json::CountOf;
using json::Decode;
using json::Encode;
using json::Json;
using json::Optional;
using json::OrNull;
using json::Parsed;

constexpr uint64_t kManifestVersion = 1;

// As text, since many readers of JSON round large numbers.
Json EncodeDigest(uint64_t digest) { return fmt::format("{:016x}", digest); }

uint64_t DecodeDigest(const Parsed& json) {
  const auto digest = ParseNumber<uint64_t>(json.get_ref<const std::string&>(), 16);
  if (!digest) throw std::invalid_argument("a digest is not hexadecimal");
  return *digest;
}

Json EncodeUnevaluated(const RoundRecord& record) {
  return {{"attempt", record.attempt},
          {"selected", record.selected},
          {"selection", Encode(record.selection)},
          {"accepted", Encode(record.fit.accepted)},
          {"rejected", Encode(record.fit.rejected)},
          {"late", record.late},
          {"kept", record.rule.kept},
          {"scores", Encode(record.rule.scores)},
          {"seconds", Encode(record.seconds)},
          {"timeline", Encode(record.timeline)}};
}

Json EncodeFigures(const ClientFigures& figures) {
  Json::object_t object;
  for (const auto& [name, figure] : figures)
    object.emplace_back(name, Json::array({figure.value, figure.examples}));
  return object;
}

ClientFigures DecodeFigures(const Parsed& best, const char* key) {
  ClientFigures figures;
  if (!best.contains(key)) return figures;
  for (const auto& [name, pair] : best.at(key).get_ref<const Parsed::object_t&>()) {
    figures[name] = {pair.at(0).get<double>(), pair.at(1).get<double>()};
  }
  return figures;
}

void CheckKnown(std::span<const std::string> names, const FleetRecord& fleet) {
  for (const std::string& name : names) {
    if (!fleet.clients.contains(name)) throw std::invalid_argument("a client is missing");
  }
}

RoundRecord DecodeUnevaluated(const Parsed& json, const CoordinatorState& progress) {
  RoundRecord record{.round = progress.round, .attempt = CountOf(json.at("attempt"))};
  json.at("selected").get_to(record.selected);
  if (json.contains("selection")) Decode(json.at("selection"), record.selection);
  Decode(json.at("accepted"), record.fit.accepted);
  Decode(json.at("rejected"), record.fit.rejected);
  json.at("late").get_to(record.late);
  json.at("kept").get_to(record.rule.kept);
  Decode(json.at("scores"), record.rule.scores);
  Decode(json.at("seconds"), record.seconds);
  if (json.contains("timeline")) Decode(json.at("timeline"), record.timeline);
  CheckKnown(record.selected, progress.fleet);
  for (const auto& [name, contribution] : record.fit.accepted)
    CheckKnown({&name, 1}, progress.fleet);
  return record;
}

CoordinatorState DecodeProgress(const Parsed& json) {
  CoordinatorState progress{.round = CountOf(json.at("round")),
                            .failed_attempts = CountOf(json.at("failed_attempts")),
                            .connected = CountOf(json.at("connected")),
                            .fair_credit = json.value("fair_credit", 0.0)};
  if (const Parsed& best = json.at("best"); !best.is_null()) {
    progress.standing = {Best{CountOf(best.at("round")), best.at("value").get<double>()},
                         best.at("bar").get<double>(), CountOf(best.at("stale")),
                         DecodeFigures(best, "clients"), DecodeFigures(best, "bar_clients")};
  }
  json.at("members").get_to(progress.members);
  progress.fleet.initial_parameters_from =
      Optional<std::string>(json.at("initial_parameters_from"));
  Decode(json.at("clients"), progress.fleet.clients);
  for (const std::string& name : progress.members) CheckKnown({&name, 1}, progress.fleet);
  if (const Parsed& record = json.at("unevaluated"); !record.is_null()) {
    progress.unevaluated = DecodeUnevaluated(record, progress);
  }
  return progress;
}

}  // namespace

std::string ToJson(const Manifest& manifest) {
  const CoordinatorState& progress = manifest.progress;
  const auto& [best, bar, stale, best_clients, bar_clients] = progress.standing;
  return json::Dump(
      {{"version", kManifestVersion},
       {"round", progress.round},
       {"settings", manifest.settings},
       {"seed", manifest.seed},
       {"model_digest", EncodeDigest(manifest.model_digest)},
       {"state_digest", manifest.state_digest ? EncodeDigest(*manifest.state_digest) : Json()},
       {"buffers", OrNull(manifest.buffers)},
       {"metadata", manifest.publication.metadata},
       {"second_name", manifest.publication.second_name},
       {"records", manifest.records},
       {"retired_bytes", manifest.retired_bytes},
       {"failed_attempts", progress.failed_attempts},
       {"unevaluated", progress.unevaluated ? EncodeUnevaluated(*progress.unevaluated) : Json()},
       {"best", best ? Json{{"round", best->round},
                            {"value", best->value},
                            {"bar", OrNull(bar)},
                            {"stale", stale},
                            {"clients", EncodeFigures(best_clients)},
                            {"bar_clients", EncodeFigures(bar_clients)}}
                     : Json()},
       {"connected", progress.connected},
       {"members", progress.members},
       {"fair_credit", progress.fair_credit},
       {"initial_parameters_from", OrNull(progress.fleet.initial_parameters_from)},
       {"clients", Encode(progress.fleet.clients)}},
      -1);
}

Result<std::optional<Manifest>> ParseManifest(std::string_view text) {
  return json::Read(text, [](const Parsed& json) -> Result<std::optional<Manifest>> {
    if (CountOf(json.at("version")) > kManifestVersion) return std::nullopt;
    Manifest manifest;
    json.at("settings").get_to(manifest.settings);
    manifest.seed = CountOf(json.at("seed"));
    manifest.model_digest = DecodeDigest(json.at("model_digest"));
    if (const Parsed& digest = json.at("state_digest"); !digest.is_null()) {
      manifest.state_digest = DecodeDigest(digest);
    }
    manifest.records = CountOf(json.at("records"));
    if (json.contains("retired_bytes")) manifest.retired_bytes = CountOf(json.at("retired_bytes"));
    manifest.progress = DecodeProgress(json);
    if (json.contains("buffers")) {  // Version 0.1.0 wrote none of these.
      manifest.buffers = Optional<std::vector<size_t>>(json.at("buffers"));
      json.at("metadata").get_to(manifest.publication.metadata);
      json.at("second_name").get_to(manifest.publication.second_name);
      if (manifest.publication.second_name.find('/') != std::string::npos)
        return Fail("the second_name is a path");
    }
    return manifest;
  });
}

}  // namespace fedagg
