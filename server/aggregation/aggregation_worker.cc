#include "server/aggregation/aggregation_worker.h"

#include <algorithm>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "server/aggregation/pipeline_state.h"

namespace fedagg {
namespace {

void LogModel(const Schema& schema, const Pipeline& method, const std::vector<bool>& buffers) {
  size_t bytes = 0;
  for (const Segment& segment : schema.segments()) bytes += segment.columns * SizeOf(segment.dtype);
  const std::string statistics = DescribeBuffers(schema, buffers);
  LogInfo("the model has {} in {}{}", Pluralize(schema.tensors().size(), "tensor"),
          FormatSize(bytes), statistics.empty() ? "" : ", with " + statistics);
  for (const std::string& warning : method.WarningsFor(schema, buffers))
    Log(LogLevel::kWarning, warning);
}

}  // namespace

CommitResult AggregationWorker::Begin(SealedModel initial_model, CoordinatorState progress) {
  if (!initial_model->is_addressable()) {
    Result<Model> copy = initial_model->Copy();
    if (!copy.ok()) return {copy.error()};
    initial_model = std::make_shared<const Model>(*std::move(copy));
  }
  if (const Model& model = *initial_model; !model.schema().tensors().empty()) {
    auto buffers = setup_.method.ChooseBuffers(model.schema(), ReaderOf(model));
    const Status started = buffers.ok() ? StartFrom(model, *std::move(buffers)) : buffers.error();
    if (!started.ok()) return {started.error()};
  }
  return Commit(std::move(initial_model), std::move(progress));
}

CommitResult AggregationWorker::Resume(const Checkpoint& checkpoint) {
  if (const Status restored = Restore(checkpoint); !restored.ok()) return {restored.error()};
  const uint64_t round = checkpoint.manifest.progress.round;
  return {GlobalModel{checkpoint.model, {round, checkpoint.manifest.model_digest}},
          TargetAfter(round)};
}

// A checkpoint that records no buffers was written when only names and --buffers chose them.
Status AggregationWorker::Restore(const Checkpoint& checkpoint) {
  const auto& [manifest, model, state_file, state] = checkpoint;
  const Schema& schema = model->schema();
  std::vector<bool> stored(schema.tensors().size());
  if (manifest.buffers) {
    for (const size_t position : *manifest.buffers) {
      if (position >= stored.size())
        return Fail("the checkpoint lists a buffer that its model lacks");
      stored[position] = true;
    }
  } else {
    stored = FEDAGG_TRY(FindBuffers(
        manifest.settings.contains("buffers") ? setup_.method.buffers : std::nullopt, schema));
  }
  const std::vector<bool> buffers =
      manifest.buffers ? stored : FEDAGG_TRY(setup_.method.ChooseBuffers(schema, ReaderOf(*model)));
  FEDAGG_TRY(StartFrom(*model, buffers));
  FEDAGG_TRY(aggregator_->dispatcher().Resume(manifest.progress.round));
  return LoadState(state, stored, schema, aggregator_->buffers(),
                   aggregator_->dispatcher().Carried());
}

Status AggregationWorker::StartFrom(const Model& model, std::vector<bool> buffers) {
  LogModel(model.schema(), setup_.method, buffers);
  aggregator_ = FEDAGG_TRY(RoundAggregator::Make(setup_, setup_.method, model, std::move(buffers)));
  backend_ = aggregator_->dispatcher().backend();
  return {};
}

void AggregationWorker::Add(const std::string& client, double weight, Update update) {
  if (update.summary == nullptr) return aggregator_->Add(client, weight, std::move(update));
  proposed_.emplace(client, ProposedUpdate{weight, std::move(update)});
}

CommitResult AggregationWorker::Finish(const Model& global, CoordinatorState progress) {
  const TimePoint start = Clock::now();
  std::erase_if(proposed_, [&](const auto& entry) {
    return !progress.unevaluated->fit.accepted.contains(entry.first);
  });
  auto [result, backend, recourse] =
      proposed_.empty() ? aggregator_->Finish(global) : FinishInNewLayout(global);
  backend_ = backend;
  if (!result.ok()) return {.model = result.error(), .recourse = recourse};

  const RuleOutcome rule{std::move(result->kept), std::move(result->scores)};
  progress.unevaluated->rule = rule;
  const double seconds = progress.unevaluated->seconds.aggregate = Seconds(Clock::now() - start);
  CommitResult commitment = Commit(std::move(result->model), std::move(progress));
  commitment.rule = rule;
  commitment.aggregate_seconds = seconds;
  return commitment;
}

RoundOutcome AggregationWorker::FinishInNewLayout(const Model& global) {
  const auto updates = std::exchange(proposed_, {});
  Discard();
  auto change =
      ChangeLayout(setup_, global,
                   aggregator_ != nullptr ? aggregator_->buffers() : std::vector<bool>(), updates);
  if (!change.ok()) return {change.error(), backend_, RecoveryAction::kStop};
  if (change->round.aggregate.ok()) {
    aggregator_ = std::move(change->aggregator);
    LogInfo("the updates of round 1 settle the layout");
    LogModel(change->round.aggregate->model->schema(), setup_.method, aggregator_->buffers());
  } else if (change->round.recourse == RecoveryAction::kAskAgain) {
    change->round.recourse =
        RecoveryAction::kNone;  // The next attempt starts afresh, on the same device.
  }
  return std::move(change->round);
}

void AggregationWorker::Discard() {
  proposed_.clear();
  if (aggregator_ != nullptr) aggregator_->Discard();
}

CommitResult AggregationWorker::Commit(SealedModel model, CoordinatorState progress) {
  const TimePoint start = Clock::now();
  const ModelVersion version{progress.round, Digest(*model)};
  const auto save = [&]() -> Status {
    if (aggregator_ == nullptr)
      return folder_.Commit(*model, version.digest, nullptr, std::move(progress));
    const std::optional<TensorViews> state =
        FEDAGG_TRY(ToViews(aggregator_->dispatcher().Carried()));
    return folder_.Commit(*model, version.digest, state ? &*state : nullptr, std::move(progress),
                          PositionsOf(aggregator_->buffers()));
  };
  if (const Status saved = save(); !saved.ok()) {
    return {.model = saved.error(), .recourse = RecoveryAction::kStop};
  }
  return {.model = GlobalModel{std::move(model), version},
          .target = TargetAfter(version.round),
          .save_seconds = Seconds(Clock::now() - start)};
}

UploadTarget AggregationWorker::TargetAfter(uint64_t round) const {
  UploadTarget target = aggregator_ != nullptr ? aggregator_->target() : UploadTarget();
  target.takes_proposals = round == 0;
  target.spill_folder = setup_.spill_folder;  // Or FedAvg would hold every proposal in memory.
  return target;
}

}  // namespace fedagg
