#include "server/store/json.h"

#include "core/text/text.h"
#include "server/store/json_values.h"

namespace fedagg {
namespace {

using json::CountOf;
using json::Decode;
using json::Dump;
using json::Encode;
using json::Json;
using json::Optional;
using json::OrNull;
using json::Parsed;

constexpr uint64_t kFormatVersion = 1;

Json EncodeServer(const ServerEvaluation& server) {
  return {{"metrics", Encode(server.metrics)}, {"reason", OrNull(server.failure)}};
}

Status CheckVersion(const Parsed& json) {
  return CountOf(json.at("version")) > kFormatVersion ? Fail("a newer fedagg wrote it") : Status();
}

// False for a key that an earlier version lacked, too.
bool Has(const Parsed& json, const char* key) {
  return json.contains(key) && !json.at(key).is_null();
}

Result<StoredRound> DecodeRound(const Parsed& json) {
  FEDAGG_TRY(CheckVersion(json));
  StoredRound stored;
  auto& [record, facts] = stored;
  record.round = CountOf(json.at("round"));
  record.attempt = CountOf(json.at("attempt"));
  record.failure = Optional<std::string>(json.at("reason"));
  json.at("rule").get_to(facts.rule);
  json.at("backend").get_to(facts.backend);
  json.at("selected").get_to(record.selected);
  Decode(json.at("rejected"), record.fit.rejected);
  Decode(json.at("fit").at("clients"), record.fit.accepted);
  json::DecodeMeans(json.at("fit").at("metrics"), record.fit);
  record.evaluation.loss = Optional<double>(json.at("loss"));
  json::DecodeMeans(json.at("metrics"), record.evaluation);
  Decode(json.at("evaluate").at("rejected"), record.evaluation.rejected);
  Decode(json.at("seconds"), record.seconds);
  if (Has(json, "backend_reason")) json.at("backend_reason").get_to(facts.backend_reason);
  if (Has(json, "kept")) json.at("kept").get_to(record.rule.kept);
  if (Has(json, "scores")) Decode(json.at("scores"), record.rule.scores);
  if (Has(json, "selection")) Decode(json.at("selection"), record.selection);
  if (Has(json, "timeline")) Decode(json.at("timeline"), record.timeline);
  if (Has(json, "server")) {
    record.server =
        ServerEvaluation{.failure = Optional<std::string>(json.at("server").at("reason"))};
    Decode(json.at("server").at("metrics"), record.server->metrics);
  }
  if (Has(json, "best")) {
    const Parsed& best = json.at("best");
    best.at("figure").get_to(facts.figure);
    record.best = {CountOf(best.at("round")), best.at("value").get<double>()};
  }
  return stored;
}

Result<Parsed> ParseMetrics(std::string_view text) {
  return Parsed::parse(FEDAGG_TRY(WithinJsonLimits(text, {.entries = 65536})), nullptr, false);
}

}  // namespace

std::string ToJson(const RoundRecord& record, const RunMetadata& facts) {
  Json accepted = Json::array();
  for (const auto& [client, contribution] : record.fit.accepted) accepted.push_back(client);
  Json json = {
      {"version", kFormatVersion},
      {"round", record.round},
      {"attempt", record.attempt},
      {"status", record.failure ? "failed" : "ok"},
      {"reason", OrNull(record.failure)},
      {"rule", facts.rule},
      {"backend", facts.backend},
      {"backend_reason", facts.backend_reason},
      {"selected", record.selected},
      {"accepted", accepted},
      {"rejected", Encode(record.fit.rejected)},
      {"late", record.late},
      {"kept", record.rule.kept.empty() ? Json() : Json(record.rule.kept)},
      {"scores", record.rule.scores.empty() ? Json() : Encode(record.rule.scores)},
      {"loss", OrNull(record.evaluation.loss)},
      {"metrics", json::EncodeMeans(record.evaluation)},
      {"seconds", Encode(record.seconds)},
      {"fit",
       {{"metrics", json::EncodeMeans(record.fit)}, {"clients", Encode(record.fit.accepted)}}},
      {"evaluate",
       {{"clients", Encode(record.evaluation.accepted)},
        {"rejected", Encode(record.evaluation.rejected)}}},
      {"selection", Encode(record.selection)},
      {"timeline", Encode(record.timeline)},
      {"best", nullptr}};
  if (const auto& best = record.best) {
    json["best"] = {{"figure", facts.figure}, {"round", best->round}, {"value", best->value}};
  }
  if (record.server) json["server"] = EncodeServer(*record.server);
  return Dump(json, -1);
}

std::string ToJson(const EvaluationRecord& evaluation) {
  const TaskResults& tally = evaluation.tally;
  Json json = {{"version", kFormatVersion},         {"round", evaluation.round},
               {"loss", OrNull(tally.loss)},        {"metrics", json::EncodeMeans(tally)},
               {"clients", Encode(tally.accepted)}, {"rejected", Encode(tally.rejected)}};
  if (evaluation.server) json["server"] = EncodeServer(*evaluation.server);
  return Dump(json, -1);
}

std::string ToJson(const FleetRecord& record, const RunMetadata& facts) {
  return Dump({{"version", kFormatVersion},
               {"seed", facts.seed},
               {"initial_parameters_from", OrNull(record.initial_parameters_from)},
               {"clients", Encode(record.clients)}},
              2);
}

std::string ToJson(const RunSummary& summary) {
  return Dump({{"version", kFormatVersion},
               {"state", NameOf(summary.state)},
               {"reason", OrNull(summary.reason)},
               {"round", summary.round},
               {"rounds", summary.rounds},
               {"method", summary.method}},
              2);
}

Result<StoredRound> ParseRound(std::string_view line) { return json::Read(line, DecodeRound); }

Result<FleetRecord> ParseFleet(std::string_view text) {
  return json::Read(text, [](const Parsed& json) -> Result<FleetRecord> {
    FEDAGG_TRY(CheckVersion(json));
    FleetRecord fleet{Optional<std::string>(json.at("initial_parameters_from"))};
    Decode(json.at("clients"), fleet.clients);
    return fleet;
  });
}

Result<RunSummary> ParseSummary(std::string_view text) {
  return json::Read(text, [](const Parsed& json) -> Result<RunSummary> {
    FEDAGG_TRY(CheckVersion(json));
    RunSummary summary{json::Named<RunState>(json.at("state"), kRunStateNames),
                       Optional<std::string>(json.at("reason"))};
    summary.round = CountOf(json.at("round"));
    summary.rounds = CountOf(json.at("rounds"));
    json.at("method").get_to(summary.method);
    return summary;
  });
}

Result<ScalarMap> MetricsFromJson(std::string_view text) {
  text = Trim(text);
  auto object = ParseMetrics(text);
  if (!object.ok() || object->is_discarded()) {
    text = Trim(text.substr(text.rfind('\n') + 1));
    object = FEDAGG_TRY(ParseMetrics(text).In("its output"));
  }
  if (!object->is_object()) {
    const bool nan = text.find("NaN") != std::string_view::npos;
    return Fail("its output does not end in a JSON object{}: '{}'",
                nan ? ", which cannot hold NaN" : "", Truncate(text, 100));
  }
  for (const auto& [key, value] : object->items()) {
    if (value.is_primitive() && !value.is_null()) continue;
    return Fail("its '{}' is not a number, a string or a boolean", Truncate(key, 100));
  }
  ScalarMap metrics;
  json::Decode(*object, metrics);
  return metrics;
}

}  // namespace fedagg
