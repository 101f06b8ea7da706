#include "core/update/fixed_values.h"

#include "core/base/checksum.h"

namespace fedagg {

Error ChangedOpaqueTensor(const Schema& schema, size_t tensor) {
  return Fail("{}: it was changed, but {} cannot be aggregated: train it as a wider float",
              schema.Label(tensor), NameOf(schema.tensors()[tensor].type.dtype));
}

FixedValues FixedValues::Of(const Model& model) {
  FixedValues fixed;
  for (size_t i = 0; i < model.schema().tensors().size(); ++i) {
    const DType dtype = ComponentOf(model.schema().tensors()[i].type.dtype);
    if (IsOpaque(dtype)) fixed.checksums_[i] = Checksum(model.tensor(i), 0);
    if (!IsFloat(dtype)) continue;
    InfinityMask mask = InfinityMask::Of(dtype, model.tensor(i));
    if (!mask.empty()) fixed.masks_.emplace(i, std::move(mask));
  }
  return fixed;
}

Result<ReplacedInfinities> FixedValues::Extract(Model& update) const {
  for (const auto& [tensor, checksum] : checksums_) {
    if (Checksum(update.tensor(tensor), 0) != checksum) {
      return ChangedOpaqueTensor(update.schema(), tensor);
    }
    update.Evict(update.tensor(tensor));
  }
  ReplacedInfinities replaced;
  for (const auto& [tensor, mask] : masks_) {
    std::vector<double> values = mask.Extract(update.tensor(tensor));
    if (!values.empty()) replaced[tensor] = std::move(values);
  }
  return replaced;
}

Status FixedValues::Restore(std::span<const Weighted> updates, Statistic statistic,
                            Model& aggregate) const {
  for (const auto& [tensor, mask] : masks_) {
    std::vector<InfinityMask::Extracted> extracted;
    for (const auto& [replaced, weight] : updates) {
      extracted.push_back({.weight = weight});
      if (replaced.contains(tensor)) extracted.back().values = replaced.at(tensor);
    }
    FEDAGG_TRY(mask.Restore(extracted, statistic, aggregate.tensor(tensor)));
  }
  return {};
}

}  // namespace fedagg
