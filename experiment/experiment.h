#pragma once

#include "experiment/staging.h"
#include "experiment/trial.h"

namespace fedagg::experiment {

// One entry of the experiment file, ready to run.
struct Experiment {
  // Runs the trials in order, and stops at the first failure. Passes the summary to `print`. Errors
  // are logged here, so the caller need not log them.
  Status Run(const StopTokens& stop, void (*print)(std::string_view)) const;

  Spec spec;
  Staging staging;
};

}  // namespace fedagg::experiment
