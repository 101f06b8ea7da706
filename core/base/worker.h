#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "core/base/mailbox.h"

namespace fedagg {

// A thread that runs jobs in the order they were posted, and finishes them all before it ends.
class Worker {
 public:
  using Job = std::function<void()>;

  Worker() = default;
  ~Worker() { jobs_.Post(nullptr); }

  void Post(Job job) { jobs_.Post(std::move(job)); }

 private:
  Mailbox<Job> jobs_;
  std::jthread thread_{[this] {
    while (const Job job = *jobs_.Take()) job();
  }};
};

}  // namespace fedagg
