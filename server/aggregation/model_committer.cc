#include "server/aggregation/model_committer.h"

#include <algorithm>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "server/aggregation/pipeline_state.h"

namespace fedagg {
namespace {

void LogModel(const Schema& schema, const Pipeline& pipeline, const std::vector<bool>& buffers) {
  size_t bytes = 0;
  for (const Segment& segment : schema.segments()) bytes += segment.columns * SizeOf(segment.dtype);
  const std::string statistics = DescribeBuffers(schema, buffers);
  LogInfo("the model has {} in {}{}", Pluralize(schema.tensors().size(), "tensor"),
          FormatSize(bytes), statistics.empty() ? "" : ", with " + statistics);
  for (const std::string& warning : pipeline.WarningsFor(schema, buffers))
    Log(LogLevel::kWarning, warning);
}

}  // namespace

CommitResult ModelCommitter::Begin(SealedModel initial_model, CoordinatorState run_state) {
  if (!initial_model->is_addressable()) {
    Result<Model> copy = initial_model->Copy();
    if (!copy.ok()) return {copy.error()};
    initial_model = std::make_shared<const Model>(*std::move(copy));
  }
  if (const Model& model = *initial_model; !model.schema().tensors().empty()) {
    auto buffers = setup_.pipeline.ChooseBuffers(model.schema(), ReaderOf(model));
    const Status started =
        buffers.ok() ? StartFrom(initial_model, *std::move(buffers)) : buffers.error();
    if (!started.ok()) return {started.error()};
  }
  return Commit(std::move(initial_model), std::move(run_state));
}

CommitResult ModelCommitter::Resume(const Checkpoint& checkpoint) {
  if (const Status restored = Restore(checkpoint); !restored.ok()) return {restored.error()};
  const uint64_t round = checkpoint.manifest.run_state.round;
  return {GlobalModel{checkpoint.model, {round, checkpoint.manifest.model_digest}},
          TargetAfter(round)};
}

// Release 0.1.0 did not list the buffers in a checkpoint. It chose them only by name and by
// --buffers, so that choice is repeated here to find the layout of the stored state.
Status ModelCommitter::Restore(const Checkpoint& checkpoint) {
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
        manifest.settings.contains("buffers") ? setup_.pipeline.buffers : std::nullopt, schema));
  }
  const std::vector<bool> buffers =
      manifest.buffers ? stored
                       : FEDAGG_TRY(setup_.pipeline.ChooseBuffers(schema, ReaderOf(*model)));
  FEDAGG_TRY(StartFrom(model, buffers));
  FEDAGG_TRY(rounds_->aggregator().Resume(manifest.run_state.round));
  return LoadState(state, stored, schema, rounds_->buffers(),
                   rounds_->aggregator().runner().State());
}

Status ModelCommitter::StartFrom(SealedModel model, std::vector<bool> buffers) {
  LogModel(model->schema(), setup_.pipeline, buffers);
  rounds_ = FEDAGG_TRY(
      RoundAggregator::Make(setup_, setup_.pipeline, std::move(model), std::move(buffers)));
  backend_ = rounds_->selector().preferred();
  return {};
}

void ModelCommitter::Add(const std::string& client, double weight, Update update) {
  if (update.summary == nullptr) return rounds_->Add(client, weight, std::move(update));
  proposed_.emplace(client, ProposedUpdate{weight, std::move(update)});
}

CommitResult ModelCommitter::Finish(const Model& global, CoordinatorState run_state) {
  const TimePoint start = Clock::now();
  std::erase_if(proposed_, [&](const auto& entry) {
    return !run_state.unevaluated->fit.accepted.contains(entry.first);
  });
  auto [result, backend, recovery] =
      proposed_.empty() ? rounds_->Finish() : FinishInNewLayout(global);
  backend_ = backend;
  if (!result.ok()) return {.model = result.error(), .recovery = recovery};

  const RuleOutcome rule{std::move(result->kept), std::move(result->scores)};
  run_state.unevaluated->rule = rule;
  const double seconds = run_state.unevaluated->seconds.aggregate = Seconds(Clock::now() - start);
  CommitResult commit = Commit(std::move(result->model), std::move(run_state));
  commit.rule = rule;
  commit.aggregate_seconds = seconds;
  return commit;
}

RoundOutcome ModelCommitter::FinishInNewLayout(const Model& global) {
  const auto updates = std::exchange(proposed_, {});
  Discard();
  auto change = ChangeLayout(setup_, global, buffers(), updates);
  if (!change.ok()) return {change.error(), backend_, RecoveryAction::kStop};
  if (change->round.aggregate.ok()) {
    rounds_ = std::move(change->rounds);
    LogInfo("the updates of round 1 settle the layout");
    LogModel(change->round.aggregate->model->schema(), setup_.pipeline, rounds_->buffers());
  } else if (change->round.recovery == RecoveryAction::kRetry) {
    // The next attempt makes a new aggregator, which uses the same device again.
    change->round.recovery = RecoveryAction::kNone;
  }
  return std::move(change->round);
}

void ModelCommitter::Discard() {
  proposed_.clear();
  if (rounds_ != nullptr) rounds_->Discard();
}

CommitResult ModelCommitter::Commit(SealedModel model, CoordinatorState run_state) {
  const TimePoint start = Clock::now();
  const uint64_t round = run_state.round;
  const auto save = [&]() -> Result<uint64_t> {
    if (rounds_ == nullptr) return store_.Commit(*model, nullptr, std::move(run_state), {});
    const std::optional<TensorViews> state =
        FEDAGG_TRY(ToViews(rounds_->aggregator().runner().State()));
    return store_.Commit(*model, state ? &*state : nullptr, std::move(run_state),
                         PositionsOf(rounds_->buffers()));
  };
  const Result<uint64_t> digest = save();
  if (!digest.ok()) return {.model = digest.error(), .recovery = RecoveryAction::kStop};
  return {.model = GlobalModel{std::move(model), {round, *digest}},
          .target = TargetAfter(round),
          .save_seconds = Seconds(Clock::now() - start)};
}

UploadTarget ModelCommitter::TargetAfter(uint64_t round) const {
  UploadTarget target = rounds_ != nullptr ? rounds_->target() : UploadTarget();
  target.accepts_proposals = round == 0;
  // Proposals are held until the round ends, even under FedAvg, so they go to disk.
  target.spill_folder = setup_.spill_folder;
  return target;
}

}  // namespace fedagg
