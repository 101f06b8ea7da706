#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/aggregate/batch.h"
#include "core/aggregate/integers.h"
#include "core/aggregate/model_ranges.h"

namespace fedagg {

// The weighted sum of models that arrive one by one: floats on a back end, and integers on the
// host. Opaque tensors have no part in it. After an error it needs Reset.
class ModelSum {
 public:
  // `backend` must outlive the sum.
  static Result<ModelSum> Make(Backend& backend, std::span<const ModelRange> stretches);

  Status Add(const Model& model, double weight);

  // Writes to the outputs of the blocks, of which there is one for each stretch.
  Status ReadMean(double total_weight, std::span<const Block> blocks);

  void Reset();

 private:
  ModelSum() = default;

  std::vector<ModelRange> stretches_;
  std::unique_ptr<RunningSum> floats_;
  std::vector<std::unique_ptr<IntegerSum>> integers_;  // By stretch, and null for other dtypes.
};

}  // namespace fedagg
