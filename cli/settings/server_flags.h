#pragma once

#include <vector>

#include "cli/flags.h"
#include "server/config/server_config.h"

// The flags of `fedagg serve`. `fedagg demo` offers some of them. The help of each flag shows the
// present value in `config` as the default.
namespace fedagg::cli {

std::vector<Flag> ServerFlags(ServerConfig& config);

}  // namespace fedagg::cli
