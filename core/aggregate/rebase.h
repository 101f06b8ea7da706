#pragma once

#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// Turns an update that started from `base` into one that takes the same step from `global`. All
// three models have the same schema, and `buffers` has one flag for each tensor. `update` and
// `base` may be spilled.
//
// Buffers and integers are not steps, so they keep their values. The update must be finite, and it
// stays finite: it has zeros where `global` is infinite, and a sum that overflows is clamped.
Status Rebase(Model& update, const Model& base, const Model& global,
              const std::vector<bool>& buffers);

}  // namespace fedagg
