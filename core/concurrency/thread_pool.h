#pragma once

#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "core/concurrency/blocking_queue.h"

namespace fedagg {

// Threads that take jobs in the order they were posted, and finish them all before they end.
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

  // Waits for the jobs so far. Later ones are not run.
  void Finish() {
    for (size_t left = threads_.size(); left > 0; --left) jobs_.Post(nullptr);
    threads_.clear();
  }

 private:
  BlockingQueue<Job> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace fedagg
