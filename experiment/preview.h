#pragma once

#include <string>

#include "experiment/staging.h"

namespace fedagg::experiment {

// Returns the objects of an experiment's first trial as YAML documents. Placeholders in angle
// brackets replace secrets, and addresses that only a cluster can provide.
std::string Preview(const Spec& spec, const Staging& staging);

}  // namespace fedagg::experiment
