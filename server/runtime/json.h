#pragma once

#include <string>

#include "server/coordinator/records.h"

// The run folder's JSON, as docs/run-folder.md describes it.
namespace fedagg {

// What is the same for every record of a run.
struct RunFacts {
  std::string rule;
  std::string backend;
  uint64_t rounds = 0;
  uint64_t seed = 0;
};

// One line.
std::string ToJson(const RoundRecord& record, const RunFacts& facts);
std::string ToJson(const FleetRecord& record, const RunFacts& facts);
std::string ToJson(const ScalarMap& values);

}  // namespace fedagg
