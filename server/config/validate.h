#pragma once

#include "server/config/server_config.h"

namespace fedagg {

// Fails for settings that contradict each other, and warns about settings that are likely mistakes.
// `method` is the pipeline that was made from `options.method`.
Status CheckPlan(const ServerConfig& options, const Pipeline& method);

}  // namespace fedagg
