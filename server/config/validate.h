#pragma once

#include "server/config/server_config.h"

namespace fedagg {

// Fails for settings that contradict each other, and warns about settings that are likely mistakes.
// `pipeline` is the pipeline that was made from `config.pipeline`.
Status CheckPlan(const ServerConfig& config, const Pipeline& pipeline);

// Returns a flag that makes the cohorts depend on timing, or empty text if there is none.
std::string TimedFlag(const SelectionPlan& plan);

}  // namespace fedagg
