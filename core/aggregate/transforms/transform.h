#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/aggregate/stage.h"
#include "core/aggregate/updates.h"

namespace fedagg {

// A stage that changes the updates before the rule sees them. The manual calls it a pre-aggregator.
struct UpdateTransform {
  std::string description;  // For messages, with the parameters: "clip with max_norm=2".
  size_t min_updates = 1;
  size_t max_updates = kNoLimit;
  // The transform merges this many updates into one. The last group may be smaller.
  size_t group_size = 1;
  std::function<Status(Updates&, uint64_t round)> apply;
  bool uses_reference = false;  // Whether `apply` calls Updates::reference.
  // True if the result for an update depends only on that update and on the reference. `apply` may
  // then be called for one update at a time, so the weighted mean after it can stream.
  bool is_per_update = false;
};

// Reads a transform's options from the context, and makes the transform. See built_in.h.
using TransformFactory = Result<UpdateTransform>(StageContext& context);

}  // namespace fedagg
