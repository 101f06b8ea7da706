#pragma once

#include "server/config/server_config.h"

namespace fedagg {

// Fails for settings that contradict each other, and warns about settings that are likely mistakes.
// `pipeline` is the pipeline that was made from `config.pipeline`.
Status CheckPlan(const ServerConfig& config, const Pipeline& pipeline);

}  // namespace fedagg
