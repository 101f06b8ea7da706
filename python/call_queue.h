#pragma once

#include <nanobind/nanobind.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/base/result.h"

// Lets the server's threads call Python without ever taking the GIL. A thread queues a call, and a
// Python thread takes it and answers it. So the user's code has no C++ frames below it, and the
// server can stop while that code is still running.
namespace fedagg::python {

namespace nb = nanobind;

// One call. Its two functions run on the Python thread, with the GIL. They may run after the caller
// has given up, so they must own what they use, and they must own no Python object.
class Call {
 public:
  using MakeArguments = std::function<nb::tuple()>;
  using TakeAnswer = std::function<void(nb::handle)>;  // It throws if the answer is invalid.

  Call(std::string method, MakeArguments make_arguments, TakeAnswer take_answer = nullptr)
      : method_(std::move(method)),
        make_arguments_(std::move(make_arguments)),
        take_answer_(std::move(take_answer)) {}

  // The caller waits here for the outcome.
  Status Await();

  // Only the first outcome counts.
  void End(Status outcome);

  // Runs `work` on the thread that waits in Await, and returns its result. Fails if the call has
  // ended. Do not hold the GIL.
  Status RunOnCaller(const std::function<Status()>& work);

  // Python uses these three. It may take the arguments only once.
  const std::string& method() const { return method_; }
  nb::tuple TakeArguments() { return std::exchange(make_arguments_, nullptr)(); }
  void Answer(nb::handle answer);

 private:
  const std::string method_;
  MakeArguments make_arguments_;
  const TakeAnswer take_answer_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::deque<std::packaged_task<Status()>> work_;
  std::optional<Status> outcome_;
};

// The calls for one Python thread, in order. It is thread-safe.
class CallQueue {
 public:
  // Queues a call that needs no answer.
  void Notify(std::string method, Call::MakeArguments make_arguments);

  // Queues the call, and waits for its outcome. Every error has the code kHookFailed.
  Status Invoke(const std::shared_ptr<Call>& call);

  // The same, for a call whose answer `convert` turns into a value.
  template <typename T>
  Result<T> Ask(std::string method, Call::MakeArguments make_arguments,
                std::function<T(nb::handle)> convert) {
    const auto value = std::make_shared<T>();
    FEDAGG_TRY(Invoke(std::make_shared<Call>(
        std::move(method), std::move(make_arguments),
        [value, convert = std::move(convert)](nb::handle answer) { *value = convert(answer); })));
    return std::move(*value);
  }

  // Waits at most 100 ms for a call, so that Python can handle signals. Returns null if none came.
  std::shared_ptr<Call> Next();

  // Makes every present and later Invoke fail for this reason, and ends the waits in Next.
  void Close(const std::string& reason);

 private:
  std::mutex mutex_;  // Guards the members below.
  std::condition_variable posted_;
  std::deque<std::shared_ptr<Call>> queued_;
  std::vector<std::shared_ptr<Call>> awaited_;
  std::optional<Error> closed_;
  size_t closings_ = 0;
};

void BindCall(nb::module_& module);

}  // namespace fedagg::python
