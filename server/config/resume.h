#pragma once

#include "server/config/initial_model.h"
#include "server/config/server_config.h"

namespace fedagg {

// A resumed run may leave out the seed and the initial model. All other settings must be the same.
Status CheckSameSettings(const Settings& stored, const Settings& given);

// Prepares `folder` for a new run, or for the run whose `checkpoint` it holds, and returns the
// run's seed. Fails if the checkpoint was made with other settings. Afterwards `checkpoint` is the
// state to resume from, or nothing for a new run.
Result<uint64_t> BeginOrResume(const ServerConfig& config, const InitialModel& initial,
                               RunFolder& folder, std::optional<Checkpoint>& checkpoint);

}  // namespace fedagg
