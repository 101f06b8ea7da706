#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"
#include "server/coordinator/plan.h"

// The settings that the server sends to clients with each fit and evaluate task.
namespace fedagg::cli {

// A KEY=VALUE flag that refuses a key which no task could carry.
Flag TaskConfigFlag(std::string name, std::string help, ScalarMap& config);

// The value of --round-key, sorted, without repeats and without kRoundKey.
Result<std::vector<std::string>> ParseRoundKeys(std::string_view text);

// Fails if a config sets a key that carries the round's number, or if what some client would get
// is over the protocol's limits.
Status CheckTaskConfigs(const RunPlan& plan);

}  // namespace fedagg::cli
