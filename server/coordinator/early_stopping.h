#pragma once

#include <optional>

#include "core/base/result.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/records.h"

// Tracks the best model of a run, and decides when to stop early.
namespace fedagg {

// The value of the monitored metric in one round.
struct Measurement {
  // The mean over the clients, weighted by their examples. Under a robust rule it is their median.
  double value;
  // The value if each client whose evaluation failed had reported the worst of the other values.
  double pessimistic_value;
  ClientFigures clients;            // Empty if the server computes the metric.
  std::vector<std::string> failed;  // The clients whose evaluation failed.
};

// Returns nothing if the round has no finite value for the monitored metric.
std::optional<Measurement> Measure(const RoundRecord& record, const RunPlan& plan);

// The names of all metrics of the round that could be monitored.
std::vector<std::string> FigureNames(const RoundRecord& record);

// Returns the state after a new measurement. Two evaluations are compared on the clients that took
// part in both, so that a missing client cannot make a model look better. In a tie, the earlier
// model stays the best. An error says why the measurement cannot be used.
Result<EarlyStoppingState> UpdateEarlyStopping(EarlyStoppingState state, uint64_t round,
                                               const Measurement& measurement, const RunPlan& plan);

inline bool OutOfPatience(const EarlyStoppingState& state, const MonitoredMetric& monitored) {
  return monitored.patience && state.evaluations_without_gain >= *monitored.patience;
}

// Whether a run in this state has done everything that the plan asks for.
bool IsComplete(const CoordinatorState& state, const RunPlan& plan);

}  // namespace fedagg
