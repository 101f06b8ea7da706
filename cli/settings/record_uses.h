#pragma once

#include "cli/flags.h"
#include "server/config/server_config.h"

namespace fedagg::cli {

// Notes the flag's default in `config`, and makes the flag note each value that it is given there.
// `config` must outlive the flag.
void RecordUses(Flag& flag, ServerConfig& config);

}  // namespace fedagg::cli
