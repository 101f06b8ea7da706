#include "server/store/json_values.h"

#include <cmath>
#include <functional>
#include <limits>
#include <stdexcept>

#include "core/base/overloaded.h"
#include "core/text/text.h"

namespace fedagg::json {
namespace {

// Keys are distinct already, so this skips the search that makes inserting quadratic.
template <typename Map, typename Encoder>
Json EncodeEach(const Map& map, Encoder encode) {
  Json::object_t object;
  object.reserve(map.size());
  for (const auto& [key, value] : map) object.emplace_back(key, encode(value));
  return object;
}

template <typename Map, typename Decoder>
void DecodeEach(const Parsed& json, Map& map, Decoder decode) {
  for (const auto& [key, value] : json.get_ref<const Parsed::object_t&>()) map[key] = decode(value);
}

Json EncodeScalar(const Scalar& scalar) {
  return std::visit(Overloaded{[](double value) { return Encode(value); },
                               [](const Blob& blob) { return Json{{"hex", Hex(blob.bytes)}}; },
                               [](const Numbers& list) { return Encode(list); },
                               [](const auto& value) { return Json(value); }},
                    scalar);
}

double DecodeNumber(const Parsed& json) {
  using Limits = std::numeric_limits<double>;
  if (json == "NaN") return Limits::quiet_NaN();
  if (json == "Infinity") return Limits::infinity();
  return json == "-Infinity" ? -Limits::infinity() : json.get<double>();
}

// What was NaN or infinite stays a string, and is written as the same one.
Scalar DecodeScalar(const Parsed& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>())) {
    return json.get<uint64_t>();
  }
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    Numbers list(json.size());
    std::ranges::transform(json, list.begin(), DecodeNumber);
    return list;
  }
  const std::string_view hex = json.at("hex").get_ref<const std::string&>();
  Blob blob;
  for (size_t i = 0; i < hex.size(); i += 2) {
    const auto byte = ParseNumber<uint8_t>(hex.substr(i, 2), 16);
    if (!byte) throw std::invalid_argument("bytes are not hexadecimal");
    blob.bytes += static_cast<char>(*byte);
  }
  return blob;
}

std::optional<double> DecodeAmount(const Parsed& json) {
  if (json.is_null()) return std::nullopt;
  if (json.get<double>() < 0) throw std::invalid_argument("an amount is negative");
  return json.get<double>();
}

ClientStats DecodeTrack(const Parsed& client) {
  return {.used = CountOf(client.at("used")),
          .last_used = CountOf(client.at("last_used")),
          .last_selected = CountOf(client.at("last_selected")),
          .failures = CountOf(client.at("failures")),
          .seconds = DecodeAmount(client.at("fit_seconds")),
          .utility = DecodeAmount(client.at("utility"))};
}

}  // namespace

double RoundToMicrosecond(double seconds) { return std::round(seconds * 1e6) / 1e6; }

// JSON has no such numbers, and null would lose which it was.
Json Encode(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

Json Encode(const Numbers& list) {
  Json array = Json::array();
  for (const double value : list) array.push_back(Encode(value));
  return array;
}

Json EncodeMeans(const TaskResults& tally) {
  Json means = Encode(tally.metrics);
  for (const auto& [key, list] : tally.lists) means[key] = Encode(list);
  return means;
}

void DecodeMeans(const Parsed& json, TaskResults& tally) {
  for (const auto& [key, value] : json.get_ref<const Parsed::object_t&>()) {
    if (value.is_array()) {
      tally.lists[key] = std::get<Numbers>(DecodeScalar(value));
    } else {
      tally.metrics[key] = DecodeNumber(value);
    }
  }
}

Json Encode(const ScalarMap& values) { return EncodeEach(values, EncodeScalar); }

void Decode(const Parsed& json, ScalarMap& values) { DecodeEach(json, values, DecodeScalar); }

Json Encode(const std::map<std::string, double>& values) {
  return EncodeEach(values, [](double value) { return Encode(value); });
}

void Decode(const Parsed& json, std::map<std::string, double>& values) {
  DecodeEach(json, values, DecodeNumber);
}

Json Encode(const std::map<std::string, ClientResult>& contributions) {
  return EncodeEach(contributions, [](const ClientResult& contribution) {
    Json json = {{"num_examples", contribution.examples}};
    if (contribution.loss) json["loss"] = *contribution.loss;
    if (contribution.share) json["share"] = *contribution.share;
    json["metrics"] = Encode(contribution.metrics);
    json["seconds"] = RoundToMicrosecond(contribution.seconds);
    return json;
  });
}

void Decode(const Parsed& json, std::map<std::string, ClientResult>& contributions) {
  DecodeEach(json, contributions, [](const Parsed& entry) {
    ClientResult contribution{.examples = static_cast<int64_t>(CountOf(entry.at("num_examples"))),
                              .seconds = entry.at("seconds").get<double>()};
    if (entry.contains("loss")) contribution.loss = entry.at("loss").get<double>();
    if (entry.contains("share")) contribution.share = entry.at("share").get<double>();
    Decode(entry.at("metrics"), contribution.metrics);
    return contribution;
  });
}

Json Encode(const std::map<std::string, ClientRecord>& clients) {
  return EncodeEach(clients, [](const ClientRecord& client) {
    Json json = {{"properties", Encode(client.properties)},
                 {"note", client.note.empty() ? Json() : Json(client.note)},
                 {"joins", client.joins},
                 {"selected", client.selected},
                 {"accepted", client.accepted},
                 {"rejected", client.rejected},
                 {"late", client.late},
                 {"used", client.track.used},
                 {"last_used", client.track.last_used},
                 {"last_selected", client.track.last_selected},
                 {"failures", client.track.failures},
                 {"fit_seconds", OrNull(client.track.seconds)},
                 {"utility", OrNull(client.track.utility)}};
    if (!client.hardware_class.empty()) json["class"] = client.hardware_class;
    if (!client.unmet.empty()) json["unmet"] = client.unmet;
    if (!client.trains) json["trains"] = false;
    return json;
  });
}

void Decode(const Parsed& json, std::map<std::string, ClientRecord>& clients) {
  DecodeEach(json, clients, [](const Parsed& entry) {
    const Parsed& note = entry.at("note");
    ClientRecord client{.note = note.is_null() ? "" : note.get<std::string>(),
                        .joins = CountOf(entry.at("joins")),
                        .selected = CountOf(entry.at("selected")),
                        .accepted = CountOf(entry.at("accepted")),
                        .rejected = CountOf(entry.at("rejected")),
                        .late = CountOf(entry.at("late"))};
    Decode(entry.at("properties"), client.properties);
    if (entry.contains("used")) client.track = DecodeTrack(entry);
    client.hardware_class = entry.value("class", "");
    client.unmet = entry.value("unmet", "");
    client.trains = entry.value("trains", true);
    return client;
  });
}

Json Encode(const Selection& selection) {
  const auto encode = [](const SelectedClient& invitation) {
    Json json = {{"reason", invitation.reason}};
    if (!invitation.hardware_class.empty()) json["class"] = invitation.hardware_class;
    if (invitation.score) json["score"] = *invitation.score;
    if (invitation.reserved) json["reserved"] = true;
    return json;
  };
  return {{"policy", selection.policy},
          {"chosen", EncodeEach(selection.chosen, encode)},
          {"passed_over", EncodeEach(selection.passed_over, std::identity())}};
}

void Decode(const Parsed& json, Selection& selection) {
  json.at("policy").get_to(selection.policy);
  DecodeEach(json.at("chosen"), selection.chosen, [](const Parsed& entry) {
    SelectedClient invitation;
    entry.at("reason").get_to(invitation.reason);
    invitation.hardware_class = entry.value("class", "");
    invitation.score = entry.contains("score") ? DecodeAmount(entry.at("score")) : std::nullopt;
    invitation.reserved = entry.value("reserved", false);
    return invitation;
  });
  DecodeEach(json.at("passed_over"), selection.passed_over,
             [](const Parsed& names) { return names.get<std::vector<std::string>>(); });
}

Json Encode(const std::vector<Rejection>& rejections) {
  Json list = Json::array();
  for (const auto& [client, reason] : rejections) {
    list.push_back({{"client", client}, {"reason", reason}});
  }
  return list;
}

void Decode(const Parsed& json, std::vector<Rejection>& rejections) {
  for (const Parsed& entry : json.get_ref<const Parsed::array_t&>()) {
    std::string client = entry.at("client");
    std::string reason = entry.at("reason");
    rejections.push_back({std::move(client), std::move(reason)});
  }
}

Json Encode(const PhaseSeconds& seconds) {
  return {{"wait", RoundToMicrosecond(seconds.wait)},
          {"fit", RoundToMicrosecond(seconds.fit)},
          {"aggregate", RoundToMicrosecond(seconds.aggregate)},
          {"save", RoundToMicrosecond(seconds.save)},
          {"evaluate", RoundToMicrosecond(seconds.evaluate)},
          {"total", RoundToMicrosecond(seconds.total())}};
}

void Decode(const Parsed& json, PhaseSeconds& seconds) {
  seconds = {json.at("wait"), json.at("fit"), json.at("aggregate"), json.at("save"),
             json.at("evaluate")};
}

Json Encode(const std::vector<TaskSpan>& timeline) {
  Json list = Json::array();
  for (const TaskSpan& span : timeline) {
    list.push_back(Json::object_t{{"client", span.client},
                                  {"task", NameOf(span.kind)},
                                  {"start", RoundToMicrosecond(span.start)},
                                  {"execute", RoundToMicrosecond(span.execute)},
                                  {"fetch", RoundToMicrosecond(span.fetch)},
                                  {"end", NameOf(span.end)}});
  }
  return list;
}

void Decode(const Parsed& json, std::vector<TaskSpan>& timeline) {
  for (const Parsed& entry : json.get_ref<const Parsed::array_t&>()) {
    TaskSpan& span = timeline.emplace_back();
    entry.at("client").get_to(span.client);
    span.kind = Named<TaskKind>(entry.at("task"), kTaskNames);
    entry.at("start").get_to(span.start);
    entry.at("execute").get_to(span.execute);
    entry.at("fetch").get_to(span.fetch);
    span.end = Named<TaskEnd>(entry.at("end"), kTaskEndNames);
  }
}

// A reason may quote bytes that are not text.
std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

uint64_t CountOf(const Parsed& json) {
  if (!json.is_number_unsigned()) throw std::invalid_argument("a count is not a whole number");
  return json.get<uint64_t>();
}

}  // namespace fedagg::json
