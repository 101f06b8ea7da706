#include "server/aggregation/round_aggregator.h"

#include <algorithm>
#include <utility>

#include "core/aggregate/paging.h"
#include "core/aggregate/rebase.h"

namespace fedagg {

Result<std::unique_ptr<RoundAggregator>> RoundAggregator::Make(const AggregationSetup& setup,
                                                               Pipeline pipeline,
                                                               SealedModel global,
                                                               std::vector<bool> buffers,
                                                               size_t frozen_bytes) {
  const MemoryPlan plan =
      FEDAGG_TRY(PlanMemory(setup, pipeline, global->schema(), buffers, frozen_bytes));
  pipeline.streams = plan.streams;
  std::unique_ptr<RoundAggregator> made(new RoundAggregator());
  made->store_ = UpdateStore::Make(global->shared_schema(), plan.store);
  made->fixed_ = std::make_shared<FixedValues>(FixedValues::Of(*global));

  const auto paged = [&](const std::unique_ptr<Backend>& backend) {
    return backend != nullptr ? Paged(*backend, made->store_, plan.paging) : nullptr;
  };
  made->paged_backends_ = {paged(setup.backends.cpu), paged(setup.backends.gpu), setup.backends.why,
                           setup.backends.shares_gpu};
  made->aggregator_ = FEDAGG_TRY(
      Aggregator::Make(std::move(pipeline), BackendSelector::InitialBackend(made->paged_backends_),
                       global, buffers, made->store_));
  made->selector_.emplace(*made->aggregator_, made->paged_backends_, setup.expected_updates,
                          setup.estimate);
  made->adds_by_name_ = setup.deterministic && plan.streams;
  made->memory_plan_ = plan;
  made->global_ = std::move(global);
  made->buffers_ = std::move(buffers);
  return made;
}

void RoundAggregator::Add(const std::string& client, double weight, Update update,
                          const SealedModel& stale_base) {
  EnsureRound();
  // With differential privacy an infinity stays, because a change of it could not be clipped.
  if (aggregator_->runner().privacy() != nullptr) update.replaced.clear();
  if (round_->status.ok() && stale_base != nullptr) {
    // The model's infinities may have changed since, so a stale update leaves them as they are.
    update.replaced.clear();
    round_->status = Rebase(*update.model, *stale_base, *global_, buffers_);
  }
  if (!round_->status.ok()) return;
  ++round_->updates;
  if (fixed_->has_infinities()) {
    round_->at_infinities[client] = {std::move(update.replaced),
                                     aggregator_->runner().pipeline().Capped(weight)};
  }
  if (adds_by_name_ || selector_->MayRepeatRound()) {
    round_->held.emplace(client, HeldUpdate{weight, update.model});
  }
  if (adds_by_name_) return;
  aggregator_->Add(client, weight, update.model);
  update.model->Evict();
}

RoundOutcome RoundAggregator::Finish(double step_scale) {
  return FinishWith([&] { return aggregator_->Finish(step_scale); });
}

RoundOutcome RoundAggregator::Finish(const ClippedAggregate& aggregate) {
  return FinishWith([&] { return aggregator_->Finish(aggregate); });
}

RoundOutcome RoundAggregator::FinishWith(const Finisher& finish) {
  EnsureRound();
  RoundOutcome outcome = round_->status.ok()
                             ? FinishOrRecover(finish)
                             : RoundOutcome{round_->status.error(), selector_->current()};
  if (!round_->status.ok()) aggregator_->Discard();
  Result<RoundResult>& result = outcome.aggregate;
  if (result.ok()) {
    if (fixed_->has_infinities()) result->model = RestoreInfinities(*result->model);
    global_ = result->model;
  } else if (result.error().code == ErrorCode::kTryAgain) {
    outcome.recovery = RecoveryAction::kRetry;
  } else if (result.error().code == ErrorCode::kHookFailed) {
    outcome.recovery = RecoveryAction::kStop;
  }
  const std::optional<size_t> updates = result.ok() ? std::optional(round_->updates) : std::nullopt;
  round_.reset();
  selector_->EndRound(updates);
  return outcome;
}

void RoundAggregator::Discard() {
  aggregator_->Discard();
  round_.reset();
  selector_->EndRound(std::nullopt);
}

void RoundAggregator::EnsureRound() {
  if (round_) return;
  round_ = Round();
  round_->status = BeginRound();
}

// Kernels take only finite values. Clients may still be downloading the global model, so its
// infinities are set to zero in a copy.
Status RoundAggregator::BeginRound() {
  selector_->BeginRound();
  aggregator_->SetGlobal(
      global_);  // This also frees the last round's copy before the next is made.
  if (!fixed_->has_infinities()) return {};
  round_->finite_global = std::make_shared<Model>(FEDAGG_TRY(global_->Copy()));
  FEDAGG_CHECK(fixed_->Extract(*round_->finite_global).ok());
  aggregator_->SetGlobal(round_->finite_global);
  return {};
}

// Releases each update as soon as it is added, so that the next model can reuse its memory.
void RoundAggregator::AddHeldUpdates() {
  for (auto& held = round_->held; !held.empty(); held.erase(held.begin())) {
    const auto& [client, update] = *held.begin();
    aggregator_->Add(client, update.weight, update.model);
    update.model->Evict();
  }
}

RoundOutcome RoundAggregator::FinishOrRecover(const Finisher& finish) {
  if (adds_by_name_) AddHeldUpdates();
  RoundOutcome outcome{finish(), selector_->current()};
  if (outcome.aggregate.ok()) return outcome;
  switch (selector_->OnFailure(outcome.aggregate.error())) {
    case Failover::kNotNeeded:
      break;
    case Failover::kImpossible:
      outcome.recovery = RecoveryAction::kStop;
      break;
    case Failover::kUpdatesLost:
      outcome.recovery = RecoveryAction::kRetry;
      break;
    case Failover::kMovedToCpu:
      AddHeldUpdates();
      return {finish(), selector_->current()};
  }
  return outcome;
}

// A device may hold a mirror of `aggregate`, so `aggregate` must not change. The result reuses the
// memory of the round's finite copy of the global model, which is no longer needed.
SealedModel RoundAggregator::RestoreInfinities(const Model& aggregate) {
  std::shared_ptr<Model> restored = std::move(round_->finite_global);
  for (size_t i = 0; i < aggregate.schema().tensors().size(); ++i) {
    std::ranges::copy(aggregate.tensor(i), restored->tensor(i).begin());
  }
  std::vector<FixedValues::Weighted> updates;
  updates.reserve(round_->at_infinities.size());
  for (auto& [client, update] : round_->at_infinities) updates.push_back(std::move(update));
  // A mean or a median of values of one dtype always fits that dtype.
  const Statistic statistic = aggregator_->runner().pipeline().StatisticForBuffers();
  FEDAGG_CHECK(fixed_->Restore(updates, statistic, *restored).ok());
  const bool kept_infinities =
      std::ranges::all_of(updates, [](const auto& update) { return update.replaced.empty(); });
  if (!kept_infinities) fixed_ = std::make_shared<FixedValues>(FixedValues::Of(*restored));
  return restored;
}

}  // namespace fedagg
