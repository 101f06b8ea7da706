#pragma once

#include "server/config/server_config.h"
#include "server/store/audit_log.h"

namespace fedagg {

// Withholds each value that may be a secret, or the part of it that may be.
Settings WithoutSecrets(Settings settings);

// Returns the whole configuration for the audit log, without anything that may be a secret.
RecordedConfiguration ToRecord(const ServerConfig& config);

}  // namespace fedagg
