#include "core/update/frozen_tensors.h"

#include <algorithm>

namespace fedagg {

Result<std::shared_ptr<const FrozenTensors>> FrozenTensors::Make(
    std::shared_ptr<const Schema> whole, std::vector<bool> flags) {
  auto frozen = std::make_shared<FrozenTensors>();
  std::vector<TensorSpec> rest;
  for (size_t i = 0; i < flags.size(); ++i) {
    frozen->positions_.push_back(flags[i] ? std::nullopt : std::optional(rest.size()));
    if (!flags[i]) rest.push_back(whole->tensors()[i]);
  }
  frozen->rest_ = FEDAGG_TRY(Schema::Make(std::move(rest)));
  if (frozen->rest_->byte_size() == 0) return Fail("--frozen leaves nothing to train");
  frozen->whole_ = std::move(whole);
  frozen->flags_ = std::move(flags);
  return frozen;
}

Result<SealedModel> FrozenTensors::Remove(const Model& model) const {
  Model rest = FEDAGG_TRY(Model::Allocate(rest_));
  for (size_t i = 0; i < positions_.size(); ++i) {
    if (positions_[i]) std::ranges::copy(model.tensor(i), rest.tensor(*positions_[i]).begin());
  }
  return std::make_shared<const Model>(std::move(rest));
}

std::vector<bool> FrozenTensors::Remove(const std::vector<bool>& tensor_flags) const {
  std::vector<bool> rest;
  for (size_t i = 0; i < flags_.size(); ++i) {
    if (!flags_[i]) rest.push_back(tensor_flags[i]);
  }
  return rest;
}

Result<SealedModel> FrozenTensors::Restore(const Model& rest, const Model& earlier) const {
  Model model = FEDAGG_TRY(Model::Allocate(whole_));
  for (size_t i = 0; i < positions_.size(); ++i) {
    std::ranges::copy(positions_[i] ? rest.tensor(*positions_[i]) : earlier.tensor(i),
                      model.tensor(i).begin());
  }
  return std::make_shared<const Model>(std::move(model));
}

}  // namespace fedagg
