#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "core/concurrency/thread_pool.h"
#include "server/runtime/event_queue.h"
#include "server/runtime/run_setup.h"

namespace fedagg {

// Does a run's arithmetic and its writes to disk, in order, on one thread of its own. Each method
// only queues its work, and results come back as events. The first failure aborts the run.
class RunWriter {
 public:
  // Takes the store, the checkpoint and the aggregation's settings from `setup`. `events` and
  // `observers` must outlive this object.
  RunWriter(RunSetup& setup, EventQueue& events, const RunObservers& observers);

  // Call it only before Adopt.
  void Replan(PlannedRun planned);

  // `cohort` is how many updates a round is expected to have.
  void Adopt(effect::AdoptInitialModel adopt, SealedModel model, size_t cohort);
  // See RoundAggregator::Add for `stale_base`.
  void Accept(effect::AcceptUpdate accept, Update update, SealedModel stale_base = nullptr);
  void Accept(effect::AcceptMaskedStep accept, SealedModel masked);
  void Unmask(effect::UnmaskSums sums);
  void Aggregate(effect::Aggregate aggregate, SealedModel global);
  void DiscardUpdates();

  // `write` gets the store, and what the records should say about the run.
  void Write(std::function<Status(RunStore&, const RunMetadata&)> write);

  // Aborts the run as a failed write does, after the work that is already queued.
  void FailRun(Error error);

  // Calls `job` when everything queued before it is done. It gets the first failure so far, if any.
  void AfterWrites(std::function<void(const Status&)> job);

  // Like AfterWrites, but first ends the audit log. `job` gets the log's last hash.
  void AfterAuditLogEnds(std::function<void(const Result<std::string>&)> job);

  // Waits for the queued work, and stops the thread. Afterwards the caller may use the store.
  // Returns the first failure.
  Status Finish();

  // Until Finish returns, other threads may call only those of the store's methods that allow it.
  RunStore& store() { return *store_; }
  const RunStore& store() const { return *store_; }

  // Any thread may call it.
  RunMetadata metadata() const;

 private:
  // These run on the writer's thread.
  void ReportCommit(TaskId task, CommitResult commit);
  void AbortOnError(const Status& status);

  EventQueue& events_;
  const RunObservers& observers_;
  const std::unique_ptr<RunStore> store_;
  std::optional<Checkpoint> checkpoint_;  // Held until the run has resumed from it.
  mutable std::mutex mutex_;  // Guards metadata_, which only the writer's thread changes.
  RunMetadata metadata_;
  AggregationSetup aggregation_setup_;
  ModelCommitter committer_{aggregation_setup_, *store_};
  Status first_error_;

  ThreadPool thread_;  // It is the last member, so that it stops first.
};

}  // namespace fedagg
