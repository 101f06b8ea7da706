#pragma once

#include "experiment/staging.h"
#include "experiment/trial.h"

namespace fedagg::experiment {

struct Experiment {
  // One trial after another, until one fails. It prints the summary, and logs the errors itself.
  Status Run(const StopTokens& stop, void (*print)(std::string_view)) const;

  Spec spec;
  Staging staging;
};

}  // namespace fedagg::experiment
