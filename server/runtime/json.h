#pragma once

#include <string>

#include "core/base/result.h"
#include "server/coordinator/records.h"

// The run folder's JSON, as docs/run-folder.md describes it.
namespace fedagg {

// What the records say that the coordinator does not know.
struct RunFacts {
  std::string rule;
  std::string backend;  // Of the latest round.
  uint64_t rounds = 0;
  uint64_t seed = 0;
};

// One line.
std::string ToJson(const RoundRecord& record, const RunFacts& facts);
std::string ToJson(const FleetRecord& record, const RunFacts& facts);

// From a program's output: one flat object, which is all of it or its last line.
Result<ScalarMap> MetricsFromJson(std::string_view text);

}  // namespace fedagg
