#include "core/aggregate/aggregator.h"

#include <array>

#include "core/aggregate/finite_check.h"

namespace fedagg {

Result<std::unique_ptr<Aggregator>> Aggregator::Make(Pipeline pipeline, Backend& backend,
                                                     SealedModel global, std::vector<bool> buffers,
                                                     std::shared_ptr<UpdateStore> store) {
  if (buffers.empty()) buffers = FEDAGG_TRY(FindBuffers(pipeline.buffers, global->schema()));
  std::unique_ptr<Aggregator> made(new Aggregator(std::move(pipeline), backend));
  made->store_ = store != nullptr ? std::move(store) : UpdateStore::Make(global->shared_schema());
  made->ranges_ = SplitByRole(global->schema(), buffers);
  made->global_ = std::move(global);
  return made;
}

Status Aggregator::MoveTo(Backend& backend) {
  accumulator_.reset();
  last_result_.reset();
  runner_.MoveTo(backend);
  return Reserve();
}

void Aggregator::Add(const std::string& client, double weight, SealedModel update) {
  BeginRound();
  if (!round_status_->ok()) return;
  round_status_ = accumulator_->Add(client, weight, std::move(update), global_, runner_.round());
}

Result<RoundResult> Aggregator::Finish(double step_scale) {
  return FinishWith([&](std::span<const Block> blocks) {
    return step_scale == 1 ? accumulator_->Write(blocks, runner_.round())
                           : WriteScaled(blocks, step_scale);
  });
}

Result<RoundResult> Aggregator::Finish(const ClippedAggregate& aggregate) {
  return FinishWith([&](std::span<const Block> blocks) -> Result<ClientScores> {
    FEDAGG_TRY(runner_.privacy()->Release(runner_.backend(), blocks, aggregate));
    return ClientScores{};
  });
}

Result<RoundResult> Aggregator::FinishWith(const AggregateWriter& write) {
  BeginRound();
  Result<RoundResult> result = round_status_->ok() ? MakeNextModel(write) : round_status_->error();
  Discard();
  return result;
}

void Aggregator::Discard() {
  if (accumulator_ != nullptr) accumulator_->Reset();
  round_status_.reset();
}

std::vector<Block> Aggregator::BlocksWithoutData() const {
  std::vector<Block> blocks;
  blocks.reserve(ranges_.size());
  for (const auto& [segment, buffer] : ranges_) {
    blocks.push_back({{segment.dtype, {}, segment.columns}, nullptr, nullptr, buffer});
  }
  return blocks;
}

Result<std::unique_ptr<Accumulator>> Aggregator::MakeAccumulator() {
  const Pipeline& pipeline = runner_.pipeline();
  Backend& backend = runner_.backend();
  if (!pipeline.streams) return MakeBufferingAccumulator(pipeline, backend, ranges_);
  if (pipeline.privacy) return MakePrivateMeanAccumulator(backend, ranges_);
  if (pipeline.IsPlainMean()) {
    return MakeMeanAccumulator(pipeline, backend, ranges_, store_->max_uploads() >= 2);
  }
  return MakeTransformedMeanAccumulator(pipeline, backend, ranges_);
}

// The sum and the optimiser's moments must stay on a device, but updates need not. So the sum and
// the moments get their memory before the updates can fill the device.
Status Aggregator::Reserve() {
  if (accumulator_ == nullptr) accumulator_ = FEDAGG_TRY(MakeAccumulator());
  return runner_.Reserve(BlocksWithoutData());
}

void Aggregator::BeginRound() {
  if (!round_status_) round_status_ = Reserve();
}

// The aggregate of the trained blocks goes to a model of its own first, because a primitive cannot
// write over its input.
Result<ClientScores> Aggregator::WriteScaled(std::span<const Block> blocks, double step_scale) {
  Backend& backend = runner_.backend();
  const std::shared_ptr<Model> aggregate = FEDAGG_TRY(store_->ReserveResult());
  const MirroredModel mirrored = FEDAGG_TRY(MirroredModel::Make(backend, ranges_, aggregate));
  std::vector<Block> unscaled(blocks.begin(), blocks.end());
  std::vector<std::array<const std::byte*, 2>> ends(blocks.size());
  std::vector<RowSegment> segments;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (!blocks[i].IsTrained()) continue;
    unscaled[i].out = aggregate->data(ranges_[i].segment);
    ends[i] = {unscaled[i].out, blocks[i].reference};
    segments.push_back({{blocks[i].rows.dtype, ends[i], blocks[i].rows.columns}, blocks[i].out});
  }
  ClientScores scores = FEDAGG_TRY(accumulator_->Write(unscaled, runner_.round()));
  if (!segments.empty()) {
    FEDAGG_TRY(backend.Combine(segments, std::array{step_scale, 1 - step_scale}, 1));
  }
  return scores;
}

Result<RoundResult> Aggregator::MakeNextModel(const AggregateWriter& write) {
  Backend& backend = runner_.backend();
  const std::shared_ptr<Model> next = FEDAGG_TRY(store_->ReserveResult());
  MirroredModel mirrored = FEDAGG_TRY(MirroredModel::Make(backend, ranges_, next));
  std::vector<Block> blocks = BlocksWithoutData();
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i].out = next->data(ranges_[i].segment);
    blocks[i].reference = global_->data(ranges_[i].segment);
  }
  auto [kept, scores] = FEDAGG_TRY(write(blocks));
  FEDAGG_TRY(runner_.Step(blocks));
  FEDAGG_TRY(mirrored.Download(*next));

  std::vector<const std::byte*> tensors(schema().tensors().size());
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = next->tensor(i).data();
  if (const auto fault =
          FEDAGG_TRY(FindInvalidResultValue(schema(), tensors, backend.accelerator()))) {
    return runner_.Overflowed(*fault);
  }
  runner_.Commit();
  last_result_ = std::move(mirrored);
  global_ = next;
  return RoundResult{global_, std::move(kept), std::move(scores)};
}

}  // namespace fedagg
