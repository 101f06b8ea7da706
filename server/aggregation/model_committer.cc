#include "server/aggregation/model_committer.h"

#include <algorithm>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "server/aggregation/pipeline_state.h"
#include "server/coordinator/task_results.h"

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

void LogFrozen(const FrozenTensors& frozen, const Schema& rest) {
  LogInfo("{} frozen, which leaves {} in {} to aggregate",
          Pluralize(frozen.whole().tensors().size() - rest.tensors().size(), "tensor"),
          Pluralize(rest.tensors().size(), "tensor"), FormatSize(rest.byte_size()));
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
  } else if (!setup_.frozen.empty() || setup_.is_secure) {
    return {Fail("{} needs a first model, but no client has one: give --initial-model",
                 setup_.is_secure ? "secure aggregation" : "--frozen")};
  }
  return Commit(initial_model, std::move(run_state));
}

CommitResult ModelCommitter::Resume(const Checkpoint& checkpoint) {
  if (const Status restored = Restore(checkpoint); !restored.ok()) return {restored.error()};
  const Manifest& manifest = checkpoint.manifest;
  return Publish(checkpoint.model, {manifest.run_state.round, manifest.model_digest});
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
  FEDAGG_TRY(LoadState(state, frozen_ != nullptr ? frozen_->Remove(stored) : stored,
                       rounds_->global()->schema(), rounds_->buffers(),
                       rounds_->aggregator().runner().State()));
  return publisher_->Resume(SourceOf(manifest.run_state.round, model), state);
}

Status ModelCommitter::StartFrom(SealedModel model, std::vector<bool> buffers) {
  const std::shared_ptr<const Schema> whole = model->shared_schema();
  LogModel(*whole, setup_.pipeline, buffers);
  buffers_ = buffers;
  if (!setup_.frozen.empty()) {
    frozen_ = FEDAGG_TRY(FindFrozen(setup_.frozen, whole, buffers));
    model = FEDAGG_TRY(frozen_->Remove(*model));
    buffers = frozen_->Remove(buffers);
    LogFrozen(*frozen_, model->schema());
  }
  const size_t frozen_bytes = whole->byte_size() - model->schema().byte_size();
  rounds_ = FEDAGG_TRY(RoundAggregator::Make(setup_, setup_.pipeline, std::move(model),
                                             std::move(buffers), frozen_bytes));
  publisher_.emplace(setup_, rounds_->memory_plan().version_bytes);
  if (setup_.is_secure) secure_ = FEDAGG_TRY(SecureSums::Make(*rounds_, frozen_.get()));
  backend_ = rounds_->selector().preferred();
  return {};
}

void ModelCommitter::Add(const std::string& client, double weight, Update update,
                         const SealedModel& stale_base) {
  if (update.summary == nullptr) return rounds_->Add(client, weight, std::move(update), stale_base);
  proposed_.emplace(client, ProposedUpdate{weight, std::move(update)});
}

CommitResult ModelCommitter::Finish(const Model& global, CoordinatorState run_state,
                                    double step_scale) {
  const TimePoint start = Clock::now();
  std::erase_if(proposed_, [&](const auto& entry) {
    return !run_state.unevaluated->fit.accepted.contains(entry.first);
  });
  RuleOutcome rule;
  if (setup_.pipeline.privacy) rule.clip = rounds_->aggregator().runner().privacy()->clip();
  auto [result, backend, recovery] =
      secure_ != nullptr ? secure_->Finish(std::exchange(masked_groups_, {}), global, rule.left_out)
      : proposed_.empty() ? rounds_->Finish(step_scale)
                          : FinishInNewLayout(global);
  backend_ = backend;
  if (!result.ok()) return {.model = result.error(), .recovery = recovery};
  Result<SealedModel> model = std::move(result->model);
  if (frozen_ != nullptr) model = frozen_->Restore(**model, global);
  if (!model.ok()) return {.model = model.error(), .recovery = RecoveryAction::kStop};

  rule.kept = std::move(result->kept);
  rule.scores = std::move(result->scores);
  ApplyOutcome(rule, *run_state.unevaluated);
  const double seconds = run_state.unevaluated->seconds.aggregate = Seconds(Clock::now() - start);
  CommitResult commit = Commit(*model, std::move(run_state));
  commit.rule = rule;
  commit.aggregate_seconds = seconds;
  return commit;
}

RoundOutcome ModelCommitter::FinishInNewLayout(const Model& global) {
  const auto updates = std::exchange(proposed_, {});
  Discard();
  auto change = ChangeLayout(setup_, global, buffers_, updates);
  if (!change.ok()) return {change.error(), backend_, RecoveryAction::kStop};
  if (change->round.aggregate.ok()) {
    rounds_ = std::move(change->rounds);
    buffers_ = rounds_->buffers();
    publisher_.emplace(setup_, rounds_->memory_plan().version_bytes);
    LogInfo("the updates of round 1 settle the layout");
    LogModel(change->round.aggregate->model->schema(), setup_.pipeline, buffers_);
  } else if (change->round.recovery == RecoveryAction::kRetry) {
    // The next attempt makes a new aggregator, which uses the same device again.
    change->round.recovery = RecoveryAction::kNone;
  }
  return std::move(change->round);
}

void ModelCommitter::Discard() {
  proposed_.clear();
  if (secure_ != nullptr) secure_->Discard();
  if (rounds_ != nullptr) rounds_->Discard();
}

ModelPublisher::Source ModelCommitter::SourceOf(uint64_t round, const SealedModel& model) const {
  return {.round = round,
          .whole = model,
          .without_frozen = rounds_->global(),
          .buffers = buffers_,
          .frozen = frozen_ != nullptr ? frozen_->flags() : std::vector<bool>(buffers_.size())};
}

// Returns the model's digest.
Result<uint64_t> ModelCommitter::Save(const SealedModel& model, CoordinatorState run_state) {
  std::vector<TensorSpec> specs;
  TensorViews state;
  if (rounds_ != nullptr) {
    FEDAGG_TRY(publisher_->Advance(SourceOf(run_state.round, model)));
    AddToState(rounds_->aggregator().runner().State(), specs, state.values);
    publisher_->AddToState(specs, state.values);
  }
  state.schema = FEDAGG_TRY(Schema::Make(std::move(specs)));
  return store_.Commit(*model, state.values.empty() ? nullptr : &state, std::move(run_state),
                       PositionsOf(buffers_));
}

CommitResult ModelCommitter::Commit(const SealedModel& model, CoordinatorState run_state) {
  const TimePoint start = Clock::now();
  const uint64_t round = run_state.round;
  const Result<uint64_t> digest = Save(model, std::move(run_state));
  if (!digest.ok()) return {.model = digest.error(), .recovery = RecoveryAction::kStop};
  CommitResult commit = Publish(model, {round, *digest});
  commit.save_seconds = Seconds(Clock::now() - start);
  return commit;
}

CommitResult ModelCommitter::Publish(const SealedModel& model, const ModelVersion& version) {
  PublishedModel published =
      rounds_ != nullptr ? publisher_->Publish(version) : PublishedModel{{model, version}};
  UploadTarget target = rounds_ != nullptr ? rounds_->target() : UploadTarget();
  target.accepts_proposals = version.round == 0 && frozen_ == nullptr && !setup_.pipeline.privacy;
  // Proposals are held until the round ends, even under FedAvg, so they go to disk.
  target.spill_folder = setup_.spill_folder;
  target.frozen = frozen_;
  target.base = published.base;
  if (secure_ != nullptr) {
    published.fit_terms = std::make_shared<secure::Request>(secure_->terms());
    published.masked_target = secure_->target();
  }
  return {std::move(published), std::move(target)};
}

}  // namespace fedagg
