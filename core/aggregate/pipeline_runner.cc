#include "core/aggregate/pipeline_runner.h"

#include <algorithm>
#include <utility>

namespace fedagg {

PipelineRunner::PipelineRunner(Pipeline pipeline, Backend& backend)
    : pipeline_(std::move(pipeline)), backend_(&backend) {
  if (const auto& spec = pipeline_.privacy) {
    privacy_.emplace(*spec, pipeline_.rule.bounded->sensitivity(spec->cohort));
  }
  if (pipeline_.rule.uses_last_step) last_step_.emplace();
  if (pipeline_.optimizer) optimizer_.emplace(*pipeline_.optimizer);
}

void PipelineRunner::MoveTo(Backend& backend) {
  if (std::exchange(backend_, &backend) != &backend && optimizer_) optimizer_->Detach();
}

Status PipelineRunner::Reserve(std::span<const Block> blocks) {
  FEDAGG_TRY(AllocateState(blocks, 0));
  return optimizer_ ? optimizer_->Attach(*backend_) : Status();
}

RoundContext PipelineRunner::round() {
  RoundContext context{.number = round_, .privacy = privacy()};
  if (last_step_ && round_ > 1) context.half_steps = last_step_->HalfSteps();
  return context;
}

Result<RuleScores> PipelineRunner::Propose(const Batch& batch) {
  FEDAGG_TRY(pipeline_.CheckCount(batch.count()));
  const std::vector<Block> trained = TrainedBlocks(batch.blocks);
  if (optimizer_ && !trained.empty() && trained.front().reference == nullptr) {
    return Fail("an optimizer needs the reference: the global model, which it moves");
  }
  FEDAGG_TRY(Reserve(trained));
  RuleScores ranking = FEDAGG_TRY(ApplyRule(pipeline_, *backend_, round(), batch));
  FEDAGG_TRY(Step(batch.blocks));
  return ranking;
}

Status PipelineRunner::Step(std::span<const Block> blocks) {
  if (!last_step_ && !optimizer_) return {};
  const std::vector<Block> trained = TrainedBlocks(blocks);
  if (trained.empty()) return {};
  if (last_step_) FEDAGG_TRY(last_step_->Record(*backend_, trained));
  return optimizer_ ? optimizer_->Step(trained, round_) : Status();
}

void PipelineRunner::Commit() {
  ++round_;
  for (StatefulStage* stage : StatefulStages()) stage->Commit();
}

Error PipelineRunner::Overflowed(const Error& fault) {
  if (!optimizer_) return Fail("the aggregate overflowed: {}", fault.message);
  const bool dropped = round_ > 1 && optimizer_->DropOversizedMomentum();
  return {fmt::format("the optimizer's step overflowed: {}{}", fault.message,
                      dropped ? "; the oversized momentum from an earlier round is dropped" : ""),
          dropped ? ErrorCode::kTryAgain : ErrorCode::kOther};
}

std::vector<StateTensor> PipelineRunner::State() {
  std::vector<StateTensor> tensors;
  if (round_ == 1) return tensors;
  for (StatefulStage* stage : StatefulStages()) {
    std::ranges::copy(stage->State(), std::back_inserter(tensors));
  }
  std::ranges::stable_sort(tensors, {}, &StateTensor::block);
  return tensors;
}

Status PipelineRunner::Resume(std::span<const Block> blocks, uint64_t rounds) {
  FEDAGG_CHECK(round_ == 1 && state_layout_.empty());
  FEDAGG_TRY(AllocateState(blocks, rounds));
  round_ += rounds;
  return {};
}

Status PipelineRunner::ResetState() {
  for (StatefulStage* stage : StatefulStages()) FEDAGG_TRY(stage->ResetState());
  return {};
}

// A checkpoint stores the state of each block in this order.
std::vector<StatefulStage*> PipelineRunner::StatefulStages() {
  std::vector<StatefulStage*> stages;
  if (optimizer_) stages.push_back(&*optimizer_);
  if (last_step_) stages.push_back(&*last_step_);
  if (privacy_) stages.push_back(&*privacy_);
  return stages;
}

Status PipelineRunner::AllocateState(std::span<const Block> blocks, uint64_t rounds) {
  const std::vector<StatefulStage*> stages = StatefulStages();
  if (stages.empty()) return {};
  std::vector<ArrayType> layout;
  for (const Block& block : blocks) {
    if (block.IsTrained()) layout.push_back({block.rows.dtype, block.rows.columns});
  }
  const auto same = [](const ArrayType& a, const ArrayType& b) {
    return a.dtype == b.dtype && a.columns == b.columns;
  };
  if (std::ranges::equal(layout, state_layout_, same)) return {};
  if (round_ > 1) return Fail("the model's tensors are not those of earlier rounds");
  state_layout_.clear();  // If an allocation fails, the next call must try again.
  for (StatefulStage* stage : stages) FEDAGG_TRY(stage->Allocate(layout, rounds));
  state_layout_ = std::move(layout);
  return {};
}

}  // namespace fedagg
