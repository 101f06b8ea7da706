#pragma once

#include "cli/flags.h"
#include "server/config/server_config.h"

namespace fedagg::cli {

// The flags of differential privacy and of secure aggregation.
std::vector<Flag> PrivacyFlags(ServerConfig& config);

}  // namespace fedagg::cli
