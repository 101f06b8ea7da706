#include "server/runtime/json.h"

#include "core/base/text.h"
#include "server/runtime/json_values.h"

namespace fedagg {
namespace {

using json::Dump;
using json::Encode;
using json::Json;
using json::OrNull;

constexpr int kFormatVersion = 1;

}  // namespace

std::string ToJson(const RoundRecord& record, const RunFacts& facts) {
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
      {"selected", record.selected},
      {"accepted", accepted},
      {"rejected", Encode(record.fit.rejected)},
      {"late", record.late},
      {"kept", record.rule.kept.empty() ? Json() : Json(record.rule.kept)},
      {"scores", record.rule.scores.empty() ? Json() : Encode(record.rule.scores)},
      {"loss", OrNull(record.evaluation.loss)},
      {"metrics", Encode(record.evaluation.metrics)},
      {"seconds", Encode(record.seconds)},
      {"fit", {{"metrics", Encode(record.fit.metrics)}, {"clients", Encode(record.fit.accepted)}}},
      {"evaluate",
       {{"clients", Encode(record.evaluation.accepted)},
        {"rejected", Encode(record.evaluation.rejected)}}},
      {"selection", Encode(record.selection)}};
  if (record.server) {
    json["server"] = {{"metrics", Encode(record.server->metrics)},
                      {"reason", OrNull(record.server->failure)}};
  }
  return Dump(json, -1);
}

std::string ToJson(const FleetRecord& record, const RunFacts& facts) {
  return Dump({{"version", kFormatVersion},
               {"seed", facts.seed},
               {"initial_parameters_from", OrNull(record.initial_parameters_from)},
               {"clients", Encode(record.clients)}},
              2);
}

Result<ScalarMap> MetricsFromJson(std::string_view text) {
  text = Trim(text);
  auto object = json::Parsed::parse(text, nullptr, false);
  if (object.is_discarded()) {
    text = Trim(text.substr(text.rfind('\n') + 1));
    object = json::Parsed::parse(text, nullptr, false);
  }
  if (!object.is_object()) {
    const bool nan = text.find("NaN") != std::string_view::npos;
    return Fail("its output does not end in a JSON object{}: '{}'",
                nan ? ", which cannot hold NaN" : "", Shortened(text, 100));
  }
  for (const auto& [key, value] : object.items()) {
    if (value.is_primitive() && !value.is_null()) continue;
    return Fail("its '{}' is not a number, a string or a boolean", Shortened(key, 100));
  }
  ScalarMap metrics;
  json::Decode(object, metrics);
  return metrics;
}

}  // namespace fedagg
