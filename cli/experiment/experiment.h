#pragma once

#include "cli/experiment/staging.h"
#include "cli/experiment/trial.h"

namespace fedagg::cli::experiment {

struct Experiment {
  // One trial after another, until one fails. It prints the summary, and logs the errors itself.
  Status Run(const StopTokens& stop) const;

  Spec spec;
  Staging staging;
};

}  // namespace fedagg::cli::experiment
