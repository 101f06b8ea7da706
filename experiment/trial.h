#pragma once

#include <filesystem>
#include <stop_token>
#include <string>

#include "experiment/experiment_log.h"
#include "experiment/manifests.h"

namespace fedagg::experiment {

// How far the user has asked the program to stop.
struct StopTokens {
  std::stop_token trial;       // Ends the trial, whose results are then collected.
  std::stop_token collection;  // Gives up collecting too, and leaves the results in the cluster.
};

// Starts the pods and gives the commands. However that ends, it then brings the logs and the run's
// files to `folder`, and removes what it made. If the run's files could not be copied, the
// aggregator's pod is kept. Every error is in the journal; the first is returned.
Status RunTrial(const TrialManifests& manifests, const std::filesystem::path& folder,
                const ExperimentLog& log, const StopTokens& stop);

}  // namespace fedagg::experiment
