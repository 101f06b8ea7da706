#pragma once

#include <optional>
#include <string>

#include "core/base/result.h"
#include "server/coordinator/records.h"

// The run folder's JSON, as docs/run-folder.md describes it.
namespace fedagg {

// What the records say that the coordinator does not know.
struct RunMetadata {
  std::string rule;
  std::string backend;  // Of the latest round.
  uint64_t rounds = 0;
  uint64_t seed = 0;
  std::string backend_reason;
  std::string figure;  // By which a model is the best.
};

// How a run stood when a server last started or ended.
struct RunSummary {
  RunState state = RunState::kRunning;
  std::optional<std::string> reason;
  uint64_t rounds = 0;
  std::string method;
  uint64_t round = 0;  // That made the model.
};

struct StoredRound {
  RoundRecord record;  // Without the clients' answers to the evaluation.
  RunMetadata facts;   // The rule, the back end and the figure.
};

// One line each.
std::string ToJson(const RoundRecord& record, const RunMetadata& facts);
std::string ToJson(const EvaluationRecord& evaluation);

std::string ToJson(const FleetRecord& record, const RunMetadata& facts);
std::string ToJson(const RunSummary& summary);

// Each takes what any earlier version wrote, and refuses what a later one did.
Result<StoredRound> ParseRound(std::string_view line);
Result<FleetRecord> ParseFleet(std::string_view text);
Result<RunSummary> ParseSummary(std::string_view text);

// From a program's output: one flat object, which is all of it or its last line.
Result<ScalarMap> MetricsFromJson(std::string_view text);

}  // namespace fedagg
