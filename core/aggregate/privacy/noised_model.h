#pragma once

#include <functional>
#include <span>

#include "core/aggregate/batch.h"
#include "core/backend/backend.h"

namespace fedagg {

// Gives a round's step to its argument, in float64 and in parts. The arrays are the trained blocks.
// Each column must be given exactly once.
//
// The step must not be rounded to the model's dtype before it has its noise. Rounding could turn
// one client's small effect into a whole unit in the last place of many values.
using StepSource = std::function<Status(const UnroundedVisitor&)>;

inline Error NothingToNoise() {
  return Fail(
      "differential privacy needs floats to train, but every tensor is an integer or a buffer");
}

// Writes reference + step + noise to the output of each trained block, rounded once. The other
// blocks get the reference's values, or zeros if there is no reference, so that nothing of an
// update passes without noise. The blocks need no rows.
Status WriteNoisedModel(Backend& backend, std::span<const Block> blocks, const StepSource& step,
                        double deviation);

}  // namespace fedagg
