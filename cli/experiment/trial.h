#pragma once

#include <filesystem>
#include <stop_token>
#include <string>

#include "cli/experiment/journal.h"
#include "cli/experiment/manifests.h"

namespace fedagg::cli::experiment {

// Starts the pods and gives the commands. However that ends, it then brings the logs and the run's
// files to `folder`, and removes what it made. Every error is in the journal; the first is
// returned.
Status RunTrial(const Blueprint& blueprint, const std::filesystem::path& folder,
                const Journal& journal, const std::stop_token& stop);

}  // namespace fedagg::cli::experiment
