#include "core/aggregate/last_step.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fedagg {

Status LastStep::Allocate(std::span<const ArrayType> blocks, uint64_t /*rounds*/) {
  blocks_.clear();
  for (const auto& [dtype, columns] : blocks) {
    Buffer committed = FEDAGG_TRY(Buffer::Allocate(columns * SizeOf(dtype)));
    Buffer recorded = FEDAGG_TRY(Buffer::Allocate(columns * SizeOf(dtype)));
    blocks_.push_back({dtype, std::move(committed), std::move(recorded)});
  }
  return {};
}

void LastStep::Commit() {
  for (BlockState& block : blocks_) std::swap(block.committed, block.recorded);
}

std::vector<StateTensor> LastStep::State() {
  std::vector<StateTensor> tensors;
  tensors.reserve(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) {
    tensors.push_back({"half_step", i, blocks_[i].dtype, blocks_[i].committed.bytes()});
  }
  return tensors;
}

Status LastStep::ResetState() {
  for (BlockState& block : blocks_) std::ranges::fill(block.committed.bytes(), std::byte{0});
  return {};
}

std::vector<const std::byte*> LastStep::HalfSteps() const {
  std::vector<const std::byte*> rows;
  rows.reserve(blocks_.size());
  for (const BlockState& block : blocks_) rows.push_back(block.committed.bytes().data());
  return rows;
}

Status LastStep::Record(Backend& backend, std::span<const Block> trained) {
  std::vector<std::array<const std::byte*, 2>> ends(trained.size());
  std::vector<RowSegment> segments;
  for (size_t i = 0; i < trained.size(); ++i) {
    const Block& block = trained[i];
    ends[i] = {block.out, block.reference};
    segments.push_back(
        {{block.rows.dtype, ends[i], block.rows.columns}, blocks_[i].recorded.bytes().data()});
  }
  const bool has_reference = trained.front().reference != nullptr;
  return backend.Combine(segments, std::array{0.5, has_reference ? -0.5 : 0.0}, 1);
}

}  // namespace fedagg
