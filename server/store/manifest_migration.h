#pragma once

#include "core/json/json.h"

namespace fedagg {

// Changes a checkpoint manifest of format version 1, which release 0.1.0 wrote, into the shape of
// version 2. It throws if the manifest is damaged, so call it within json::Read.
void MigrateManifestFromVersion1(json::Parsed& manifest);

}  // namespace fedagg
