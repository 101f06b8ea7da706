#pragma once

#include <optional>

#include "server/coordinator/plan.h"
#include "server/coordinator/records.h"

// The best model, and early stopping.
namespace fedagg {

// Nothing if the round has no finite number for the goal's figure.
std::optional<double> FigureOf(const RoundRecord& record, const Goal& goal);

// Those that it has a number for.
std::vector<std::string> FiguresOf(const RoundRecord& record);

// A tie leaves the earlier model the best.
Standing After(Standing standing, uint64_t round, double value, const Goal& goal);

inline bool OutOfPatience(const Standing& standing, const Goal& goal) {
  return goal.patience && standing.stale >= *goal.patience;
}

// Whether the plan asks for nothing more of a run that has come so far.
bool IsComplete(const Progress& progress, const RunPlan& plan);

}  // namespace fedagg
