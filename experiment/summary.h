#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/result.h"

namespace fedagg::experiment {

using Figures = std::map<std::string, double>;

struct TrialResult {
  uint64_t seed;
  Result<Figures> figures;
};

// Reads the figures of the latest evaluated model in a run folder: `loss`, each metric, and
// `server.METRIC`.
Result<Figures> ReadFigures(const std::filesystem::path& folder);

// Both summaries give each figure's mean, standard deviation and range over the successful trials.
std::string SummaryAsJson(const std::string& name, const std::vector<TrialResult>& trials);
std::string SummaryAsTable(const std::vector<TrialResult>& trials);

}  // namespace fedagg::experiment
