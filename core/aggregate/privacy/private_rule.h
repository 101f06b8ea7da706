#pragma once

#include "core/aggregate/privacy/privacy_stage.h"
#include "core/aggregate/rules/rule.h"

namespace fedagg {

// Clips the updates, applies a rule that has a known sensitivity, and writes the noised result to
// the outputs of the batch's blocks. The updates' weights are ignored. `half_steps` is as for
// Updates.
Status ApplyPrivateRule(const Rule& rule, PrivacyStage& privacy, Backend& backend,
                        const Batch& batch, std::span<const std::byte* const> half_steps);

}  // namespace fedagg
