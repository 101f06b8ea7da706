#include "server/status/document.h"

#include "server/status/curve_json.h"
#include "server/status/folder_files.h"
#include "server/store/disclosure_files.h"
#include "server/store/json_values.h"
#include "server/store/run_folder.h"

namespace fedagg {
namespace {

using json::Encode;
using json::Json;
using json::OrNull;

Json EncodeOrNull(std::optional<double> number) { return number ? Encode(*number) : Json(); }

Json EncodeAttempts(const RoundHistory& history, size_t from) {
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

// Lists only the points from the attempt with index `from` on, and only the curves that have any.
Json EncodeClientCurves(const ClientCurves& curves, size_t from) {
  Json figures = Json::object();
  for (const auto& [figure, by_client] : curves.curves()) {
    for (const auto& [client, curve] : by_client) {
      if (curve.points().back().index < from) continue;
      figures[figure][client] = {{"step", curve.step()}, {"points", EncodePoints(curve, from)}};
    }
  }
  return {{"clients_left_out", curves.has_left_out_clients()},
          {"metrics_left_out", curves.has_left_out_metrics()},
          {"figures", std::move(figures)}};
}

void AddIncidents(const ClientIncidents& counts, Json& client) {
  client["refused"] = counts.refused;
  client["excluded"] = counts.excluded;
  client["outlying"] = counts.outlying;
  client["relative_score"] = EncodeOrNull(counts.relative_score);
  for (const char* key : {"class", "unmet"}) client.emplace(key, nullptr);
  client["share"] = OrNull(counts.share);
  Json left_out = client.at("unmet").is_null() ? OrNull(counts.passed_over) : client.at("unmet");
  client["left_out"] = std::move(left_out);
  Json& incident = client["incident"];
  if (!counts.last) return;
  const auto& [index, round, kind, reason, score] = *counts.last;
  incident = {{"index", index},
              {"round", round},
              {"kind", kind},
              {"reason", reason},
              {"score", EncodeOrNull(score)}};
}

void AddConnectionState(const ClientStatus& status, Json& client) {
  const auto& task = status.task;
  client["state"] = NameOf(status.state);
  client["task"] = task ? Json(NameOf(*task)) : Json();
  client["task_seconds"] = task ? Json(json::RoundToMicrosecond(status.task_seconds)) : Json();
}

template <typename Map>
Map::mapped_type ValueOrDefault(const Map& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry != map.end() ? entry->second : typename Map::mapped_type();
}

// Encodes the status as it is for a folder. The caller sets the keys that differ for a live run.
Json EncodeCommonKeys(const RunSnapshot& snapshot, const RunMetadata& metadata,
                      const RoundHistory& history, size_t from) {
  Json clients = Encode(snapshot.fleet.clients);
  for (auto& [name, client] : clients.get_ref<Json::object_t&>()) {
    AddConnectionState(ValueOrDefault(snapshot.connected, name), client);
    AddIncidents(ValueOrDefault(history.incidents(), name), client);
  }
  Json status = {{"version", kStatusVersion},
                 {"live", false},
                 {"state", NameOf(snapshot.state)},
                 {"reason", OrNull(snapshot.reason)},
                 {"warnings", history.warnings()},
                 {"round", snapshot.gauges.round},
                 {"rounds", metadata.rounds != 0 ? Json(metadata.rounds) : Json()},
                 {"ending", snapshot.gauges.ending},
                 {"phase", nullptr},
                 {"phase_seconds", nullptr},
                 {"waiting_for", OrNull(snapshot.waiting_for)},
                 {"seconds_left", OrNull(snapshot.seconds_left)},
                 {"method", metadata.rule},
                 {"backend", metadata.backend},
                 {"backend_reason", metadata.backend_reason},
                 {"best", nullptr},
                 {"connected", snapshot.connected.size()},
                 {"open_attempt", nullptr},
                 {"attempt_count", history.size()}};
  if (const auto& best = history.best()) {
    status["best"] = {
        {"figure", history.metadata().figure}, {"round", best->round}, {"value", best->value}};
  }
  if (const auto& privacy = snapshot.gauges.privacy) {
    status["privacy"] = {{"epsilon", privacy->epsilon},
                         {"delta", privacy->delta},
                         {"noise_multiplier", privacy->noise_multiplier}};
  }
  // An object copies its values when it grows, so make space before adding the three large ones.
  status.get_ref<Json::object_t&>().reserve(status.size() + 3);
  status["attempts"] = EncodeAttempts(history, from);
  status["client_curves"] = EncodeClientCurves(history.client_curves(), from);
  status["clients"] = std::move(clients);
  return status;
}

// Encodes the keys that the page draws, for the attempt that is in progress.
Json EncodeOpenAttempt(const RoundRecord& record) {
  Json all_keys = Encode(record);
  all_keys["status"] = "open";
  Json::object_t drawn;
  for (const char* key : {"round", "attempt", "status", "selected", "rejected", "kept", "scores",
                          "seconds", "timeline"}) {
    drawn.emplace_back(key, std::move(all_keys.at(key)));
  }
  if (!record.staleness.empty()) drawn.emplace_back("staleness", all_keys.at("staleness"));
  return drawn;
}

}  // namespace

std::string LiveStatusJson(const LiveStatus& live, const RoundHistory& history, size_t from) {
  const RunSnapshot& snapshot = live.snapshot;
  Json status = EncodeCommonKeys(snapshot, live.metadata, history, from);
  status["live"] = true;
  status["phase"] = NameOf(snapshot.gauges.phase);
  status["phase_seconds"] = json::RoundToMicrosecond(snapshot.gauges.phase_seconds);
  status["method"] = live.method;
  if (snapshot.open_attempt) status["open_attempt"] = EncodeOpenAttempt(*snapshot.open_attempt);
  return json::Dump(status, -1);
}

Result<std::string> FolderStatus(const std::filesystem::path& folder, RoundHistory& history) {
  FEDAGG_TRY(history.ReadNewLines());
  const auto summary = FEDAGG_TRY(ReadIfExists(folder / kSummaryFile, ParseSummary));
  const auto fleet = FEDAGG_TRY(ReadIfExists(folder / kClientsFile, ParseFleet));
  RunMetadata metadata = history.metadata();
  RunSnapshot snapshot{.gauges = {.round = history.round()},
                       .fleet = fleet.value_or(FleetRecord{})};
  // After a crash, the ledger may have a release that no record has.
  if (const auto last = FEDAGG_TRY(ReadDisclosures(folder, UINT64_MAX)).last_release) {
    snapshot.gauges.privacy = {last->epsilon, last->delta, last->release.noise_multiplier};
  }
  if (summary) {
    metadata.rounds = summary->rounds;
    snapshot.gauges.round = std::max(history.round(), summary->round);
    snapshot.state = summary->state;
    snapshot.reason = summary->reason;
  }
  Json status = EncodeCommonKeys(snapshot, metadata, history, 0);
  if (summary) status["method"] = summary->method;
  if (snapshot.state == RunState::kRunning) {
    status["state"] = "unknown";
    status["reason"] = "no server answers, and none recorded how it ended";
  }
  return json::Dump(status, -1);
}

}  // namespace fedagg
