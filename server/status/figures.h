#pragma once

#include <map>
#include <string>

#include "server/coordinator/records.h"

// The names under which a round's numbers are shown. python/fedagg/_track/figures.py uses the same.
namespace fedagg {

inline constexpr const char* kLossFigure = "loss";

// The figure's name for a metric of a fit or of an evaluation. An evaluation's metric that is named
// "loss" becomes "metrics.loss", because "loss" is the evaluation's loss.
std::string FigureName(TaskKind task, const std::string& metric);

// Returns the loss, and up to `limit` metrics from each source: evaluation, fit and server.
std::map<std::string, double> FiguresIn(const RoundRecord& record, size_t limit);

}  // namespace fedagg
