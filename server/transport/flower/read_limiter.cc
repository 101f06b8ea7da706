#include "server/transport/flower/read_limiter.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fedagg::flower {
namespace {

constexpr size_t kGuessedBytes = size_t{256} << 20;
constexpr Duration kFirstExtraTurn = std::chrono::seconds(5);

}  // namespace

ReadLimiter::Turn ReadLimiter::TryTake(const Request& request) {
  return TryTake(request, /*is_early=*/true);
}

ReadLimiter::Turn ReadLimiter::TryTake(const Request& request, bool is_early) {
  const size_t bytes = request.bytes.value_or(std::min(capacity_ / 2, kGuessedBytes));
  // Answers of unknown size may all be too small to notice. A client that hangs in the early turn
  // must not keep them unread, so there is one more such turn whenever their wait has doubled.
  const auto waits = static_cast<uint64_t>((Clock::now() - request.since) / kFirstExtraTurn);
  const size_t capacity = capacity_ + (request.bytes ? 0 : 2 * bytes * std::bit_width(waits));

  const std::lock_guard lock(mutex_);
  if (turns_ >= 2 && bytes_ + bytes > capacity) return nullptr;
  if (is_early && (is_contested_ || (early_bytes_ > 0 && early_bytes_ + bytes > capacity / 2))) {
    return nullptr;
  }
  const size_t early_bytes = is_early ? bytes : 0;
  ++turns_;
  bytes_ += bytes;
  early_bytes_ += early_bytes;
  return {this, [bytes, early_bytes](ReadLimiter* self) {
            const std::lock_guard ending(self->mutex_);
            --self->turns_;
            self->bytes_ -= bytes;
            self->early_bytes_ -= early_bytes;
          }};
}

void ReadLimiter::Wait(Request request) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(request));
}

bool ReadLimiter::IsContested() const {
  const std::lock_guard lock(mutex_);
  return is_contested_;
}

// The requests' functions take their streams' locks, so they are called without ours.
void ReadLimiter::Admit() {
  std::unique_lock lock(mutex_);
  std::list<Request> requests = std::exchange(waiting_, {});
  lock.unlock();
  std::erase_if(requests, [](const Request& request) { return request.stream.expired(); });

  const auto admit = [&](const Request& request, bool is_early) {
    Turn turn = TryTake(request, is_early);
    if (turn == nullptr) return false;
    request.on_turn(std::move(turn));
    return true;
  };
  bool is_contested = false;
  requests.remove_if([&](const Request& request) {
    if (is_contested || !request.is_arriving()) return false;
    is_contested = !admit(request, /*is_early=*/false);
    return !is_contested;
  });
  lock.lock();
  is_contested_ = is_contested;
  lock.unlock();
  requests.remove_if([&](const Request& request) { return admit(request, /*is_early=*/true); });

  lock.lock();
  waiting_.splice(waiting_.begin(), requests);
}

}  // namespace fedagg::flower
