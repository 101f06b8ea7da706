#pragma once

#include "server/config/server_config.h"

namespace fedagg {

// Whether the same updates must give the same bytes, on any machine and in any order.
bool IsRepeatable(const ServerConfig& config);

// Whether the user chose no back end for a run that must be repeatable.
bool NeedsCpu(const ServerConfig& config);

// Fills in the defaults that depend on other settings, checks the settings, and makes the pipeline.
// It also gives the plan what the coordinator needs to know about the rule.
Result<Pipeline> SettleConfig(ServerConfig& config);

}  // namespace fedagg
