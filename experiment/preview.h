#pragma once

#include <string>

#include "experiment/staging.h"

namespace fedagg::experiment {

// The objects of an experiment's first trial, as YAML documents. Words in angle brackets stand for
// secrets, and for addresses that only a cluster can tell.
std::string Preview(const Spec& spec, const Staging& staging);

}  // namespace fedagg::experiment
