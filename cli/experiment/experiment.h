#pragma once

#include <stop_token>

#include "cli/experiment/staging.h"

namespace fedagg::cli::experiment {

struct Experiment {
  // One trial after another, until one fails. It prints the summary, and logs the errors itself.
  Status Run(const std::stop_token& stop) const;

  Spec spec;
  Staging staging;
};

}  // namespace fedagg::cli::experiment
