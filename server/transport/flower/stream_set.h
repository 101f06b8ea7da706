#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

namespace fedagg::flower {

class FlowerStream;

// Owns the streams that gRPC is not done with yet. Thread-safe.
class StreamSet {
 public:
  void Add(std::shared_ptr<FlowerStream> stream) {
    const std::lock_guard lock(mutex_);
    streams_.insert(std::move(stream));
  }

  void Remove(const std::shared_ptr<FlowerStream>& stream) {
    const std::lock_guard lock(mutex_);
    streams_.erase(stream);
  }

  size_t size() const {
    const std::lock_guard lock(mutex_);
    return streams_.size();
  }

  std::vector<std::shared_ptr<FlowerStream>> All() const {
    const std::lock_guard lock(mutex_);
    return {streams_.begin(), streams_.end()};
  }

 private:
  mutable std::mutex mutex_;
  std::set<std::shared_ptr<FlowerStream>> streams_;  // Guarded by mutex_.
};

}  // namespace fedagg::flower
