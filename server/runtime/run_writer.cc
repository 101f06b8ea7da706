#include "server/runtime/run_writer.h"

#include <utility>

namespace fedagg {
namespace {

RunMetadata InitialMetadata(const RunSetup& setup) {
  const Backends& backends = setup.aggregation.backends;
  const bool has_choice = backends.cpu != nullptr && backends.gpu != nullptr;
  return {.rule = setup.rule_name,
          .backend = has_choice                ? "auto"
                     : backends.cpu != nullptr ? "cpu"
                                               : "cuda",
          .rounds = setup.plan.rounds,
          .seed = setup.plan.seed,
          .backend_reason = has_choice ? "both are timed once there is a model" : backends.why,
          .figure = setup.plan.monitored.figure};
}

}  // namespace

RunWriter::RunWriter(RunSetup& setup, EventQueue& events, const RunObservers& observers)
    : events_(events),
      observers_(observers),
      store_(std::move(setup.store)),
      checkpoint_(std::move(setup.checkpoint)),
      metadata_(InitialMetadata(setup)),
      aggregation_setup_(std::move(setup.aggregation)) {
  aggregation_setup_.on_out_of_space = [&events](const Error& error) {
    events.Post({event::Aborted{error.message}});
  };
}

void RunWriter::Replan(PlannedRun planned) {
  thread_.Post([this, planned = std::move(planned)]() mutable {
    aggregation_setup_.pipeline = std::move(planned.pipeline);
    store_->SetPlan(planned.fixed_settings, planned.app);
    AbortOnError(store_->SavePlan(planned.all_settings));
    const std::lock_guard lock(mutex_);
    metadata_.rule = planned.fixed_settings.at("rule");
    metadata_.rounds = planned.plan.rounds;
  });
}

void RunWriter::Adopt(effect::AdoptInitialModel adopt, SealedModel model, size_t cohort) {
  thread_.Post([this, adopt = std::move(adopt), model = std::move(model), cohort] {
    aggregation_setup_.expected_updates = cohort;
    const auto checkpoint = std::exchange(checkpoint_, std::nullopt);
    ReportCommit(adopt.task, checkpoint ? committer_.Resume(*checkpoint)
                                        : committer_.Begin(model, adopt.run_state));
  });
}

void RunWriter::Accept(effect::AcceptUpdate accept, Update update, SealedModel stale_base) {
  thread_.Post(
      [this, accept = std::move(accept), update = std::move(update), base = std::move(stale_base)] {
        committer_.Add(accept.client, accept.weight, update, base);
      });
}

void RunWriter::Accept(effect::AcceptMaskedStep accept, SealedModel masked) {
  thread_.Post(
      [this, accept, masked = std::move(masked)] { committer_.AddMasked(accept.group, *masked); });
}

void RunWriter::Unmask(effect::UnmaskSums sums) {
  thread_.Post([this, sums = std::move(sums)]() mutable {
    committer_.SetMaskedGroups(std::move(sums.groups));
  });
}

void RunWriter::Aggregate(effect::Aggregate aggregate, SealedModel global) {
  thread_.Post([this, aggregate = std::move(aggregate), global = std::move(global)]() mutable {
    CommitResult commit = committer_.Finish(*global, aggregate.run_state, aggregate.step_scale);
    global.reset();  // The first upload of the next round needs this memory.
    ReportCommit(aggregate.task, std::move(commit));
  });
}

void RunWriter::DiscardUpdates() {
  thread_.Post([this] { committer_.Discard(); });
}

void RunWriter::Write(std::function<Status(RunStore&, const RunMetadata&)> write) {
  thread_.Post([this, write = std::move(write)] { AbortOnError(write(*store_, metadata_)); });
}

void RunWriter::FailRun(Error error) {
  thread_.Post([this, error = std::move(error)] { AbortOnError(error); });
}

void RunWriter::AfterWrites(std::function<void(const Status&)> job) {
  thread_.Post([this, job = std::move(job)] { job(first_error_); });
}

void RunWriter::AfterAuditLogEnds(std::function<void(const Result<std::string>&)> job) {
  thread_.Post([this, job = std::move(job)] {
    const Result<std::string> hash = store_->EndAuditLog();
    if (!hash.ok()) AbortOnError(hash.error());
    job(first_error_.ok() ? hash : first_error_.error());
  });
}

Status RunWriter::Finish() {
  thread_.Finish();
  return first_error_;
}

RunMetadata RunWriter::metadata() const {
  const std::lock_guard lock(mutex_);
  return metadata_;
}

void RunWriter::ReportCommit(TaskId task, CommitResult commit) {
  if (!committer_.backend().empty()) {
    const std::lock_guard lock(mutex_);
    metadata_.backend = committer_.backend();
    metadata_.backend_reason = committer_.backend_reason();
  }
  if (const auto seconds = commit.aggregate_seconds) {
    observers_.Notify(&RunObserver::OnAggregated, metadata_.rule, metadata_.backend, *seconds);
  }
  if (commit.save_seconds) observers_.Notify(&RunObserver::OnCheckpoint, *commit.save_seconds);
  if (!commit.model.ok()) {
    const Error& error = commit.model.error();
    if (commit.recovery == RecoveryAction::kStop) AbortOnError(error);
    const bool can_retry = commit.recovery == RecoveryAction::kRetry;
    return events_.Post({event::AggregationFailed{task, error.message, can_retry}});
  }
  observers_.Notify(&RunObserver::OnModel, commit.model->exact, committer_.buffers());
  events_.Post({.event = event::ModelCommitted{task, std::move(commit.rule),
                                               commit.save_seconds.value_or(0)},
                .committed = *std::move(commit.model),
                .target = std::move(commit.target)});
  AbortOnError(store_->Publish());  // Meanwhile, the clients already fetch the model.
}

void RunWriter::AbortOnError(const Status& status) {
  if (status.ok() || !first_error_.ok()) return;
  first_error_ = status;
  events_.Post({event::Aborted{status.error().message}});
}

}  // namespace fedagg
