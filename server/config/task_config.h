#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "server/coordinator/plan.h"

// The settings that the server sends to clients with each fit and evaluate task.
namespace fedagg {

// Fails for a key that is too long for any task to carry.
Status CheckKeySize(std::string_view key);

// Fails if a config sets a key that carries the round's number, or if what some client would get
// is over the protocol's limits.
Status CheckTaskConfigs(const RunPlan& plan);

}  // namespace fedagg
