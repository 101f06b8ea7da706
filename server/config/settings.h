#pragma once

#include "server/config/server_config.h"

// A run's settings as text, by the names of their flags. A flag that is not set has no entry.
namespace fedagg {

inline constexpr const char* kSeedSetting = "seed";
inline constexpr const char* kBudgetSetting = "dp-epsilon";
inline constexpr const char* kInitialModelSetting = "initial-model";

// Numbers are written in their shortest exact form, so 1 and 1.0 give the same text.
std::string ToCanonicalString(const ScalarMap& pairs);

// The settings that a checkpoint records, and that must not change during a run.
Settings SettingsOf(const ServerConfig& config, const Model* initial_model);

// Adds to a checkpoint's settings the others that affect training, so that runs can be compared.
Settings DescribeRun(const ServerConfig& config, Settings of_checkpoint);

}  // namespace fedagg
