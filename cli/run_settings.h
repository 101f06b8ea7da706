#pragma once

#include "cli/server_options.h"

namespace fedagg::cli {

// What a run must keep from one start to the next. `initial_model` is null if there is none.
Settings SettingsOf(const ServerOptions& options, const Model* initial_model);

// The figure by which models are compared.
void CopyGoal(const Settings& from, Settings& to);

// Names the first that differs. The seed and the initial model may be left out the second time.
Status CheckSameSettings(const Settings& stored, const Settings& given);

}  // namespace fedagg::cli
