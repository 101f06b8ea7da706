#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/records.h"

// The settings that the server sends to clients with each fit and evaluate task.
namespace fedagg {

// Fails for a key that is too long for any task to carry.
Status CheckKeySize(std::string_view key);

// Fails if a config sets a key that is reserved for the round's number, or if the config of any
// client would exceed the protocol's limits.
Status CheckTaskConfigs(const RunPlan& plan);

// Fails if a task would exceed the protocol's limits with these entries from a hook.
Status CheckHookConfig(TaskKind kind, ScalarMap config, const RunPlan& plan);

}  // namespace fedagg
