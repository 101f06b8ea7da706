#pragma once

#include <filesystem>
#include <stop_token>
#include <string>

#include "experiment/experiment_log.h"
#include "experiment/manifests.h"

namespace fedagg::experiment {

// The user's two levels of asking the program to stop.
struct StopTokens {
  std::stop_token trial;       // Ends the trial. Its results are still collected.
  std::stop_token collection;  // Also stops collecting. The results stay in the cluster.
};

// Starts the pods, and runs the spec's steps. Whether or not that succeeds, it then copies the logs
// and the run's files to `folder`, and deletes the objects that it created. If the run's files
// could not be copied, the aggregator's pod is kept. Every error is written to `log`, and the first
// error is returned.
Status RunTrial(const TrialManifests& manifests, const std::filesystem::path& folder,
                const ExperimentLog& log, const StopTokens& stop);

}  // namespace fedagg::experiment
