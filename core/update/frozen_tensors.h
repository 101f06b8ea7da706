#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// The tensors of a model that never change. The server aggregates the rest of the model as if that
// were a model of its own, so frozen tensors take no memory in an update, and no rule sees them.
class FrozenTensors {
 public:
  // `flags` has one flag for each tensor. Fails if nothing is left to train.
  static Result<std::shared_ptr<const FrozenTensors>> Make(std::shared_ptr<const Schema> whole,
                                                           std::vector<bool> flags);

  const Schema& whole() const { return *whole_; }
  const std::vector<bool>& flags() const { return flags_; }

  // The position of a tensor among those that are not frozen. Nothing if the tensor is frozen.
  std::optional<size_t> PositionInRest(size_t tensor) const { return positions_[tensor]; }

  // Both take something of the whole model, and return it without the frozen tensors.
  Result<SealedModel> Remove(const Model& model) const;
  std::vector<bool> Remove(const std::vector<bool>& tensor_flags) const;

  // Returns a whole model that has the frozen tensors of `earlier`, and the others of `rest`.
  Result<SealedModel> Restore(const Model& rest, const Model& earlier) const;

 private:
  std::shared_ptr<const Schema> whole_;
  std::shared_ptr<const Schema> rest_;
  std::vector<bool> flags_;
  std::vector<std::optional<size_t>> positions_;
};

}  // namespace fedagg
