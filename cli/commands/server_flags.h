#pragma once

#include <vector>

#include "cli/flags.h"
#include "server/config/server_config.h"

// The flags of `fedagg serve`, of which `fedagg demo` offers a few. Their help shows the values
// that `options` has now as the defaults.
namespace fedagg::cli {

std::vector<Flag> ServerFlags(ServerConfig& options);

}  // namespace fedagg::cli
