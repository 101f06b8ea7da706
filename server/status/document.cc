#include "server/status/document.h"

#include "core/io/file.h"
#include "server/store/json_values.h"
#include "server/store/run_folder.h"

namespace fedagg {
namespace {

using json::Encode;
using json::Json;
using json::OrNull;

constexpr size_t kMaxFileBytes = size_t{1} << 30;

Json EncodeOrNull(std::optional<double> number) { return number ? Encode(*number) : Json(); }

Json EncodeAttempts(const History& history, size_t from) {
  Json list = Json::array();
  for (const AttemptSummary& attempt : history.attempts()) {
    if (attempt.index < from) continue;
    list.push_back({{"index", attempt.index},
                    {"round", attempt.round},
                    {"attempt", attempt.attempt},
                    {"status", attempt.failure ? "failed" : "ok"},
                    {"reason", OrNull(attempt.failure)},
                    {"selected", attempt.selected},
                    {"accepted", attempt.accepted},
                    {"seconds", Encode(attempt.seconds)},
                    {"figures", Encode(attempt.figures)}});
  }
  return list;
}

void AddConduct(const ClientIncidentCounts& conduct, Json& client) {
  client["refused"] = conduct.refused;
  client["excluded"] = conduct.excluded;
  client["outlying"] = conduct.outlying;
  client["relative_score"] = EncodeOrNull(conduct.relative_score);
  for (const char* key : {"class", "unmet"}) client.emplace(key, nullptr);
  client["share"] = OrNull(conduct.share);
  Json left_out = client.at("unmet").is_null() ? OrNull(conduct.passed_over) : client.at("unmet");
  client["left_out"] = std::move(left_out);
  Json& incident = client["incident"];
  if (!conduct.last) return;
  const auto& [index, round, kind, reason, score] = *conduct.last;
  incident = {{"index", index},
              {"round", round},
              {"kind", kind},
              {"reason", reason},
              {"score", EncodeOrNull(score)}};
}

void AddAttendance(const ClientStatus& attendance, Json& client) {
  const auto& task = attendance.task;
  client["state"] = NameOf(attendance.state);
  client["task"] = task ? Json(NameOf(*task)) : Json();
  client["task_seconds"] = task ? Json(json::RoundToMicrosecond(attendance.task_seconds)) : Json();
}

template <typename Map>
Map::mapped_type ValueOrDefault(const Map& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry != map.end() ? entry->second : typename Map::mapped_type();
}

// All that a live run and a folder have in common.
Json Outline(const RunSnapshot& situation, const RunMetadata& facts, const History& history,
             size_t from) {
  Json clients = Encode(situation.fleet.clients);
  for (auto& [name, client] : clients.get_ref<Json::object_t&>()) {
    AddAttendance(ValueOrDefault(situation.connected, name), client);
    AddConduct(ValueOrDefault(history.conduct(), name), client);
  }
  Json status = {{"version", kStatusVersion},
                 {"live", false},
                 {"state", NameOf(situation.state)},
                 {"reason", OrNull(situation.reason)},
                 {"warnings", history.warnings()},
                 {"round", situation.pulse.round},
                 {"rounds", facts.rounds != 0 ? Json(facts.rounds) : Json()},
                 {"ending", situation.pulse.ending},
                 {"phase", nullptr},
                 {"phase_seconds", nullptr},
                 {"waiting_for", OrNull(situation.waiting_for)},
                 {"seconds_left", OrNull(situation.seconds_left)},
                 {"method", facts.rule},
                 {"backend", facts.backend},
                 {"backend_reason", facts.backend_reason},
                 {"best", nullptr},
                 {"connected", situation.connected.size()},
                 {"open_attempt", nullptr},
                 {"attempt_count", history.size()}};
  if (const auto& best = history.best()) {
    status["best"] = {
        {"figure", history.facts().figure}, {"round", best->round}, {"value", best->value}};
  }
  status.get_ref<Json::object_t&>().reserve(status.size() + 2);  // Growing would copy the values.
  status["attempts"] = EncodeAttempts(history, from);
  status["clients"] = std::move(clients);
  return status;
}

// What the page draws of a record.
Json EncodeOpen(const RoundRecord& record) {
  return {{"round", record.round},
          {"attempt", record.attempt},
          {"status", "open"},
          {"selected", record.selected},
          {"rejected", Encode(record.fit.rejected)},
          {"kept", record.rule.kept.empty() ? Json() : Json(record.rule.kept)},
          {"scores", record.rule.scores.empty() ? Json() : Encode(record.rule.scores)},
          {"seconds", Encode(record.seconds)},
          {"timeline", Encode(record.timeline)}};
}

// Nothing if there is no such file.
template <typename T>
Result<std::optional<T>> ReadIfThere(const std::filesystem::path& path,
                                     Result<T> (*parse)(std::string_view)) {
  if (!Exists(path)) return std::nullopt;
  const std::string text = FEDAGG_TRY(File::ReadAll(path, kMaxFileBytes));
  return FEDAGG_TRY(parse(text).In(path.string()));
}

}  // namespace

std::string LiveStatusJson(const LiveStatus& outlook, const History& history, size_t from) {
  const RunSnapshot& situation = outlook.situation;
  Json status = Outline(situation, outlook.facts, history, from);
  status["live"] = true;
  status["phase"] = NameOf(situation.pulse.phase);
  status["phase_seconds"] = json::RoundToMicrosecond(situation.pulse.phase_seconds);
  status["method"] = outlook.method;
  if (situation.open_attempt) status["open_attempt"] = EncodeOpen(*situation.open_attempt);
  return json::Dump(status, -1);
}

Result<std::string> FolderStatus(const std::filesystem::path& folder, History& history) {
  FEDAGG_TRY(history.CatchUp());
  const auto summary = FEDAGG_TRY(ReadIfThere(folder / kSummaryFile, ParseSummary));
  const auto fleet = FEDAGG_TRY(ReadIfThere(folder / kClientsFile, ParseFleet));
  RunMetadata facts = history.facts();
  RunSnapshot situation{.pulse = {.round = history.round()},
                        .fleet = fleet.value_or(FleetRecord{})};
  if (summary) {
    facts.rounds = summary->rounds;
    situation.pulse.round = std::max(history.round(), summary->round);
    situation.state = summary->state;
    situation.reason = summary->reason;
  }
  Json status = Outline(situation, facts, history, 0);
  if (summary) status["method"] = summary->method;
  if (situation.state == RunState::kRunning) {
    status["state"] = "unknown";
    status["reason"] = "no server answers, and none recorded how it ended";
  }
  return json::Dump(status, -1);
}

}  // namespace fedagg
