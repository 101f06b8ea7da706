#include "server/transport/flower/read_limiter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/concurrency/sleep.h"

namespace fedagg::flower {
namespace {

constexpr Duration kCheckInterval = std::chrono::milliseconds(20);

// The size that is assumed for an answer whose tensors the client chooses.
constexpr size_t kGuessedBytes = size_t{256} << 20;
constexpr Duration kFirstExtraPermit = std::chrono::seconds(5);

constexpr size_t kLargeMessageBytes = size_t{16} << 20;
constexpr Duration kMaxWaitForTurn = std::chrono::seconds(2);

}  // namespace

bool ReadLimiter::HasMemoryForAll(size_t streams, size_t bytes_each) const {
  return streams * bytes_each <= capacity_ / 2 && (bytes_each < kLargeMessageBytes || streams == 1);
}

// There are two turns. The second is only for a message that has begun to arrive.
bool ReadLimiter::AwaitsTurn(const Request& request, bool is_speculative) const {
  if (request.bytes.value_or(0) < kLargeMessageBytes) return false;
  const std::lock_guard lock(mutex_);
  return permits_ >= (is_speculative ? 1U : 2U) && Clock::now() - request.since < kMaxWaitForTurn;
}

ReadLimiter::Permit ReadLimiter::TryAcquire(const Request& request) {
  if (AwaitsTurn(request, /*is_speculative=*/true)) return nullptr;
  return TryAcquire(request, /*is_speculative=*/true);
}

ReadLimiter::Permit ReadLimiter::TryAcquire(const Request& request, bool is_speculative) {
  const size_t bytes = request.bytes.value_or(std::min(capacity_ / 2, kGuessedBytes));
  // Answers of unknown size may all be too small for the byte counters to show. A client that hangs
  // while it holds the speculative permit must not keep them unread. So one more speculative permit
  // is allowed each time their wait doubles.
  const auto waits = static_cast<uint64_t>((Clock::now() - request.since) / kFirstExtraPermit);
  const size_t capacity = capacity_ + (request.bytes ? 0 : 2 * bytes * std::bit_width(waits));

  const std::lock_guard lock(mutex_);
  if (permits_ >= 2 && bytes_ + bytes > capacity) return nullptr;
  if (is_speculative &&
      (is_contested_ || (speculative_bytes_ > 0 && speculative_bytes_ + bytes > capacity / 2))) {
    return nullptr;
  }
  const size_t speculative_bytes = is_speculative ? bytes : 0;
  ++permits_;
  bytes_ += bytes;
  speculative_bytes_ += speculative_bytes;
  return {this, [bytes, speculative_bytes](ReadLimiter* self) {
            const std::lock_guard release_lock(self->mutex_);
            --self->permits_;
            self->bytes_ -= bytes;
            self->speculative_bytes_ -= speculative_bytes;
          }};
}

void ReadLimiter::Enqueue(Request request) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(request));
  enqueued_.notify_one();
}

bool ReadLimiter::IsContested() const {
  const std::lock_guard lock(mutex_);
  return is_contested_;
}

// Nothing signals that an update has begun to arrive, so the thread polls while any request waits.
void ReadLimiter::Serve(const std::stop_token& stop) {
  while (Sleep(kCheckInterval, stop).ok()) {
    std::unique_lock lock(mutex_);
    if (!enqueued_.wait(lock, stop, [this] { return !waiting_.empty(); })) return;
    lock.unlock();
    GrantWaiting();
  }
}

// The requests' functions take their streams' locks, so they are called without the limiter's lock.
void ReadLimiter::GrantWaiting() {
  std::unique_lock lock(mutex_);
  std::list<Request> requests = std::exchange(waiting_, {});
  lock.unlock();
  std::erase_if(requests, [](const Request& request) { return request.stream.expired(); });

  const auto grant = [&](const Request& request, bool is_speculative) {
    Permit permit = TryAcquire(request, is_speculative);
    if (permit == nullptr) return false;
    request.on_permit(std::move(permit));
    return true;
  };
  bool is_contested = false;
  requests.remove_if([&](const Request& request) {
    if (is_contested || !request.is_arriving()) return false;
    // A message that only waits for its turn does not lack memory.
    if (AwaitsTurn(request, /*is_speculative=*/false)) return false;
    is_contested = !grant(request, /*is_speculative=*/false);
    return !is_contested;
  });
  lock.lock();
  is_contested_ = is_contested;
  lock.unlock();
  requests.remove_if([&](const Request& request) {
    return !AwaitsTurn(request, /*is_speculative=*/true) && grant(request, /*is_speculative=*/true);
  });

  lock.lock();
  waiting_.splice(waiting_.begin(), requests);
}

}  // namespace fedagg::flower
