#include "python/call_queue.h"

#include <nanobind/stl/string.h>

#include <utility>

namespace fedagg::python {

Status Call::Await() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return outcome_ || !work_.empty(); });
    if (work_.empty()) return *outcome_;
    std::packaged_task<Status()> work = std::move(work_.front());
    work_.pop_front();
    lock.unlock();
    work();
    lock.lock();
  }
}

void Call::End(Status outcome) {
  const std::lock_guard lock(mutex_);
  if (!outcome_) outcome_ = std::move(outcome);
  changed_.notify_all();
}

Status Call::RunOnCaller(const std::function<Status()>& work) {
  std::unique_lock lock(mutex_);
  if (outcome_) return Fail("the round is over");
  std::future<Status> result = work_.emplace_back(work).get_future();
  changed_.notify_all();
  lock.unlock();
  return result.get();
}

void Call::Answer(nb::handle answer) {
  if (take_answer_) take_answer_(answer);
  End({});
}

void CallQueue::Notify(std::string method, Call::MakeArguments make_arguments) {
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::make_shared<Call>(std::move(method), std::move(make_arguments)));
  posted_.notify_all();
}

Status CallQueue::Invoke(const std::shared_ptr<Call>& call) {
  std::unique_lock lock(mutex_);
  if (closed_) return *closed_;
  queued_.push_back(call);
  awaited_.push_back(call);
  posted_.notify_all();
  lock.unlock();
  Status outcome = call->Await();
  lock.lock();
  std::erase(awaited_, call);
  return outcome;
}

std::shared_ptr<Call> CallQueue::Next() {
  std::unique_lock lock(mutex_);
  posted_.wait_for(lock, std::chrono::milliseconds(100),
                   [this, before = closings_] { return !queued_.empty() || closings_ != before; });
  if (queued_.empty()) return nullptr;
  std::shared_ptr<Call> call = std::move(queued_.front());
  queued_.pop_front();
  return call;
}

void CallQueue::Close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!closed_) closed_ = Error{reason, ErrorCode::kHookFailed};
  for (const std::shared_ptr<Call>& call : awaited_) {
    call->End(*closed_);
    std::erase(queued_, call);
  }
  ++closings_;
  posted_.notify_all();
}

void BindCall(nb::module_& module) {
  nb::class_<Call>(module, "Call")
      .def_prop_ro("method", &Call::method)
      .def("take_arguments", &Call::TakeArguments)
      .def("answer", &Call::Answer, nb::arg().none());
}

}  // namespace fedagg::python
