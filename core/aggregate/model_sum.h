#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "core/aggregate/batch.h"
#include "core/aggregate/integers.h"
#include "core/aggregate/model_ranges.h"

namespace fedagg {

// The weighted sum of models that arrive one at a time. Floats are summed on a back end and
// integers on the host. Opaque tensors are skipped. After an error, call Reset.
class ModelSum {
 public:
  // `backend` must outlive the sum.
  static Result<ModelSum> Make(Backend& backend, std::span<const ModelRange> ranges);

  struct Addend {
    const Model* model;
    double weight;
  };

  Status AddAll(std::span<const Addend> models);
  Status Add(const Model& model, double weight) {
    return AddAll(std::array{Addend{&model, weight}});
  }

  // Writes sum / total_weight to the outputs of the blocks. There is one block for each range.
  Status ReadMean(double total_weight, std::span<const Block> blocks);

  void Reset();

 private:
  ModelSum() = default;

  std::vector<ModelRange> ranges_;
  std::unique_ptr<RunningSum> floats_;
  // One for each range. Null unless the range holds integers.
  std::vector<std::unique_ptr<IntegerSum>> integers_;
};

}  // namespace fedagg
