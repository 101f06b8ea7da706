#pragma once

#include <vector>

#include "cli/flags.h"
#include "cli/server_options.h"

// The flags of `fedagg serve`, of which `fedagg demo` offers a few. Their help shows the values
// that `options` has now as the defaults.
namespace fedagg::cli {

std::vector<Flag> ServerFlags(ServerOptions& options);

}  // namespace fedagg::cli
