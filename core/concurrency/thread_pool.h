#pragma once

#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "core/concurrency/blocking_queue.h"

namespace fedagg {

// A fixed number of threads that start jobs in the order in which the jobs were posted. The
// destructor waits for all posted jobs.
class ThreadPool {
 public:
  using Job = std::function<void()>;

  ThreadPool() : ThreadPool(1) {}
  explicit ThreadPool(size_t threads) {
    while (threads_.size() < threads) {
      threads_.emplace_back([this] {
        while (const Job job = *jobs_.Take()) job();
      });
    }
  }

  ~ThreadPool() { Finish(); }

  void Post(Job job) { jobs_.Post(std::move(job)); }

  // Waits for the jobs that have been posted, and ends the threads. Jobs that are posted later
  // never run.
  void Finish() {
    for (size_t left = threads_.size(); left > 0; --left) jobs_.Post(nullptr);
    threads_.clear();
  }

 private:
  BlockingQueue<Job> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace fedagg
