#include "core/aggregate/optimizers/optimizer_stage.h"

#include <algorithm>
#include <cmath>

#include "core/tensor/values.h"
#include "core/update/convert.h"

namespace fedagg {
namespace {

constexpr std::string_view kFirstMoment = "first_moment";
constexpr std::string_view kSecondMoment = "second_moment";

// Half the gap between the two largest values of a float dtype. Adding a smaller number to a finite
// value cannot overflow.
double HeadroomOf(DType dtype) {
  if (dtype == DType::kF16) return 0x1p4;
  if (dtype == DType::kBF16) return 0x1p119;
  return dtype == DType::kF32 ? 0x1p103 : 0x1p970;
}

}  // namespace

Status OptimizerStage::Allocate(std::span<const ArrayType> blocks, uint64_t rounds) {
  Detach();
  states_.clear();
  for (const auto& [dtype, columns] : blocks) {
    states_.push_back(FEDAGG_TRY(MomentState::Allocate(dtype, columns)));
    states_.back().layout.steps = rounds;
  }
  return {};
}

void OptimizerStage::Commit() {
  for (MomentState& state : states_) state.Commit();
}

std::vector<StateTensor> OptimizerStage::State() {
  std::vector<StateTensor> tensors;
  for (size_t i = 0; i < states_.size(); ++i) {
    const DType dtype = RealOf(states_[i].layout.dtype);
    const size_t size = states_[i].layout.columns * SizeOf(dtype);
    const auto [first, second] = states_[i].Before(0);
    tensors.push_back({kFirstMoment, i, dtype, {first, size}});
    if (optimizer_.settings.kind != StepKind::kMomentum) {
      tensors.push_back({kSecondMoment, i, dtype, {second, size}});
    }
  }
  return tensors;
}

Status OptimizerStage::ResetState() {
  for (const StateTensor& tensor : State()) {
    const double start =
        tensor.role == kSecondMoment ? optimizer_.settings.initial_second_moment : 0;
    std::vector<std::byte> value(SizeOf(tensor.dtype));
    FEDAGG_TRY(
        ConvertFloats(DType::kF64, std::as_bytes(std::span(&start, 1)), tensor.dtype, value));
    for (size_t offset = 0; offset < tensor.values.size(); offset += value.size()) {
      std::ranges::copy(value, &tensor.values[offset]);
    }
  }
  return {};
}

Status OptimizerStage::Attach(Backend& backend) {
  if (moments_ != nullptr) return {};
  std::vector<MomentState*> states;
  states.reserve(states_.size());
  for (MomentState& state : states_) states.push_back(&state);
  moments_ = FEDAGG_TRY(backend.NewMoments(states));
  return {};
}

Status OptimizerStage::Step(std::span<const Block> trained, uint64_t round) {
  std::vector<const std::byte*> references;
  std::vector<std::byte*> aggregates;
  for (const Block& block : trained) {
    references.push_back(block.reference);
    aggregates.push_back(block.out);
  }
  return moments_->Step(optimizer_.SettingsFor(round), references, aggregates);
}

bool OptimizerStage::DropOversizedMomentum() {
  const StepSettings& settings = optimizer_.settings;
  if (settings.kind != StepKind::kMomentum) return false;
  bool dropped = false;
  for (const StateTensor& momentum : State()) {
    const MomentLayout& layout = states_[momentum.block].layout;
    const size_t size = SizeOf(momentum.dtype);
    for (size_t i = 0; i < layout.columns; ++i) {
      const double step =
          settings.learning_rate * settings.beta_1 * LoadNumber(momentum.dtype, momentum.values, i);
      if (std::abs(step) < HeadroomOf(layout.dtype)) continue;
      std::ranges::fill(momentum.values.subspan(i * size, size), std::byte{0});
      dropped = true;
    }
  }
  if (dropped) Detach();  // A GPU's copy of the moments is out of date.
  return dropped;
}

}  // namespace fedagg
