#pragma once

#include <memory>
#include <string>

#include "core/concurrency/thread_pool.h"
#include "server/config/run_hooks.h"
#include "server/runtime/event_queue.h"

namespace fedagg {

// Calls a run's hooks, in order, on one thread of its own. Each method only queues its call, and
// results come back as events. A hook's failure aborts the run.
class HookRunner {
 public:
  // `events` must outlive this object.
  HookRunner(RunHooks hooks, EventQueue& events) : hooks_(std::move(hooks)), events_(events) {}

  const RunHooks& hooks() const { return hooks_; }

  // Whether a task of this kind must go through SendTask.
  bool RunsBefore(TaskKind kind) const;

  // Adds the hook's entries to the task's config, and sends the task. After a failure, it reports
  // the task as failed instead.
  void SendTask(NamedClient client, ConnectionId connection, std::shared_ptr<ClientChannel> channel,
                Task task);

  void Select(effect::SelectCohort request);
  void Evaluate(TaskId task, GlobalModel model, std::stop_token stop);
  void ReportRound(std::string record);

  // Calls `job` when every call that is queued before it has returned.
  void AfterHooks(ThreadPool::Job job) { thread_.Post(std::move(job)); }

  // Waits for the queued calls, and stops the thread.
  void Finish() { thread_.Finish(); }

 private:
  const RunHooks::Configure* ConfigureFor(TaskKind kind) const;
  Status Configure(const NamedClient& client, Task& task);

  // Returns the hook's result, or the error of an earlier hook without calling this one.
  template <typename Hook, typename... Arguments>
  auto Call(const Hook& hook, Arguments&&... arguments);

  const RunHooks hooks_;
  EventQueue& events_;
  Status first_failure_;  // Only the thread uses it.

  ThreadPool thread_;  // It is the last member, so that it stops first.
};

}  // namespace fedagg
