#pragma once

#include <optional>

#include "core/base/result.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/records.h"

// The best model, and early stopping.
namespace fedagg {

// A round's number for the goal's figure.
struct Measurement {
  // The clients' mean, weighted by their examples; or their median if the rule is robust.
  double value;
  // The same, had each client whose evaluation failed reported the worst of the others' numbers.
  double pessimistic_value;
  ClientFigures clients;            // Empty for a figure of the server's.
  std::vector<std::string> failed;  // The clients whose evaluation failed.
};

// Nothing if the round has no finite number for the goal's figure.
std::optional<Measurement> Measure(const RoundRecord& record, const RunPlan& plan);

// The figures that the round has a number for.
std::vector<std::string> FiguresOf(const RoundRecord& record);

// Compares two evaluations on the clients that both have, so that no absence makes a model look
// better. A tie leaves the earlier model the best. The error says why nothing can be concluded.
Result<EarlyStoppingState> After(EarlyStoppingState standing, uint64_t round,
                                 const Measurement& measurement, const RunPlan& plan);

inline bool OutOfPatience(const EarlyStoppingState& standing, const MonitoredMetric& goal) {
  return goal.patience && standing.stale >= *goal.patience;
}

// Whether the plan asks for nothing more of a run that has come so far.
bool IsComplete(const CoordinatorState& progress, const RunPlan& plan);

}  // namespace fedagg
