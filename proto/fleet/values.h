#pragma once

#include <string_view>

#include "core/base/result.h"
#include "core/base/scalar.h"
#include "proto/fleet/fleet.pb.h"

// Converts between scalars and the values in Flower's records and runs.
namespace fedagg::fleet {

// `lists` is empty, or a JSON object whose values are lists. An entry of `scalars` replaces a list.
Result<Record> ToRecord(const ScalarMap& scalars, std::string_view lists);

// Checks the limits on a map of metrics. It leaves out the lists that do not hold numbers.
Result<ScalarMap> FromRecord(const Record& record);

void SetOverrides(const ScalarMap& config, Run& run);

}  // namespace fedagg::fleet
