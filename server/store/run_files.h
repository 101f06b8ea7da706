#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/base/result.h"
#include "server/coordinator/records.h"
#include "server/store/manifest.h"

// The text of the run folder's JSON files, as docs/run-folder.md describes them.
namespace fedagg {

// What the files say about a run in addition to the coordinator's records.
struct RunMetadata {
  std::string rule;
  std::string backend;  // The back end that aggregated the latest round.
  uint64_t rounds = 0;  // How many rounds the run is to have.
  uint64_t seed = 0;
  std::string backend_reason;
  std::string figure;  // The name of the figure that decides which model is the best.
};

// The contents of run.json: the state of the run when a server last started or ended.
struct RunSummary {
  RunState state = RunState::kRunning;
  std::optional<std::string> reason;
  uint64_t rounds = 0;  // How many rounds the run is to have.
  std::string method;
  uint64_t round = 0;       // The round that made the global model.
  Settings settings;        // Empty if release 0.1.0 wrote the file.
  std::string record_hash;  // The last hash of the audit log, once the server has ended.
};

// The contents of one line of rounds.jsonl.
struct StoredRound {
  RoundRecord record;
  RunMetadata metadata;  // Without `rounds` and `seed`. It has `figure` if the record has `best`.
};

// One line of rounds.jsonl, and one line of evaluations.jsonl.
std::string ToJson(const RoundRecord& record, const RunMetadata& metadata);
std::string ToJson(const EvaluationRecord& evaluation);

// All of clients.json, and all of run.json.
std::string ToJson(const FleetRecord& fleet, const RunMetadata& metadata);
std::string ToJson(const RunSummary& summary);

// These read what any release so far has written. They refuse a later format version.
Result<StoredRound> ParseRound(std::string_view line);
Result<FleetRecord> ParseFleet(std::string_view text);
Result<RunSummary> ParseSummary(std::string_view text);

}  // namespace fedagg
