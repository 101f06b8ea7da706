#include "core/aggregate/model_sum.h"

namespace fedagg {

Result<ModelSum> ModelSum::Make(Backend& backend, std::span<const ModelRange> ranges) {
  ModelSum sum;
  sum.ranges_.assign(ranges.begin(), ranges.end());
  std::vector<ArrayType> floats;
  for (const ModelRange& range : ranges) {
    const auto [dtype, offset, columns] = range.segment;
    if (IsFloat(dtype)) floats.push_back({dtype, columns});
    sum.integers_.push_back(IsInteger(dtype) ? IntegerSum::Make(dtype, columns) : nullptr);
  }
  sum.floats_ = FEDAGG_TRY(backend.NewRunningSum(floats));
  return sum;
}

Status ModelSum::AddAll(std::span<const Addend> models) {
  std::vector<std::vector<const std::byte*>> rows(models.size());
  std::vector<RunningSum::Addend> floats;
  for (const auto& [model, weight] : models) {
    std::vector<const std::byte*>& own_rows = rows[floats.size()];
    for (size_t i = 0; i < ranges_.size(); ++i) {
      const Segment& segment = ranges_[i].segment;
      if (IsFloat(segment.dtype)) own_rows.push_back(model->data(segment));
      if (integers_[i] != nullptr) integers_[i]->Add(model->data(segment), weight);
    }
    floats.push_back({own_rows, weight});
  }
  return floats_->AddAll(floats);
}

Status ModelSum::ReadMean(double total_weight, std::span<const Block> blocks) {
  std::vector<std::byte*> floats;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (IsFloat(blocks[i].rows.dtype)) floats.push_back(blocks[i].out);
    if (integers_[i] != nullptr) integers_[i]->ReadMean(total_weight, blocks[i].out);
  }
  return floats_->Read(total_weight, floats);
}

void ModelSum::Reset() {
  floats_->Reset();
  for (const auto& sum : integers_) {
    if (sum != nullptr) sum->Reset();
  }
}

}  // namespace fedagg
