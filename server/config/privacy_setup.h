#pragma once

#include "server/config/server_config.h"

// The settings of differential privacy and of secure aggregation. docs/privacy.md gives the
// reasons.
namespace fedagg {

// Call it before the pipeline is made. It turns `config.privacy` into the terms of the plan and the
// noise of the pipeline. It turns off what would leak by default, and refuses what was asked for.
Status SettlePrivacy(ServerConfig& config);

// Fails if a round could have more updates than the noise of a robust rule allows for.
Status CheckRuleUnderPrivacy(const RunPlan& plan, const Pipeline& pipeline);

// Call it last. It checks the pipeline, and completes the plan.
Status SettleSecureAggregation(ServerConfig& config, const Pipeline& pipeline);

// Fails if a private run would take its first model from a client.
Status CheckSourceOfFirstModel(const ServerConfig& config, bool has_model);

// Logs what the run's rounds will cost. Call it once the plan has its earlier disclosures.
void LogPrivacy(const ServerConfig& config, uint64_t rounds_done);

}  // namespace fedagg
