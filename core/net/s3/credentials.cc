#include "core/net/s3/credentials.h"

#include <algorithm>
#include <utility>

#include "core/concurrency/deadline.h"
#include "core/log/log.h"
#include "core/text/units.h"

namespace fedagg::s3 {
namespace {

constexpr Duration kFetchTimeout = std::chrono::minutes(1);
constexpr WallClock::duration kPollInterval = std::chrono::seconds(10);
constexpr WallClock::duration kMinInterval = std::chrono::seconds(1);
constexpr WallClock::duration kKeyPropagationTime = std::chrono::seconds(30);
constexpr WallClock::duration kGapBetweenSeries = std::chrono::minutes(2);

Result<Keys> FetchWithTimeout(KeyProvider& provider, const std::stop_token& stop) {
  const Deadline deadline(kFetchTimeout, stop);
  Result<Keys> keys = provider.Fetch(deadline.token());
  if (keys.ok() || !deadline.token().stop_requested()) return keys;
  return Fail("it gave no answer within {}", FormatDuration(kFetchTimeout));
}

}  // namespace

Keys Credentials::current() const {
  const std::lock_guard lock(mutex_);
  FEDAGG_CHECK(keys_.has_value());
  return *keys_;
}

Status Credentials::Refresh(const std::stop_token& stop, WallClock::time_point now) {
  std::unique_lock lock(mutex_);
  const auto can_use_current = [&] {
    return CheckUsable(now).ok() && (fetching_ || now < next_fetch_);
  };
  fetched_.wait(lock, stop, [&] { return can_use_current() || !fetching_; });
  if (can_use_current()) return {};
  if (!stop.stop_requested()) {
    fetching_ = true;
    lock.unlock();
    const Result<Keys> fetched = FetchWithTimeout(*provider_, stop);
    lock.lock();
    fetching_ = false;
    fetched_.notify_all();
    if (fetched.ok() || !stop.stop_requested()) return ApplyFetchResult(fetched, now);
  }
  return Fail("the wait for the store's keys from {} was cut short", provider_->name());
}

void Credentials::Reject(const Keys& keys, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (keys_ == keys) rejection_ = cause;
}

bool Credentials::ShouldRetryUnknownKeys(WallClock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (now - std::exchange(last_unknown_, now) > kGapBetweenSeries) first_unknown_ = now;
  next_fetch_ = std::min(next_fetch_, now + kMinInterval);
  return now - first_unknown_ < kKeyPropagationTime;
}

Status Credentials::CheckUsable(WallClock::time_point now) const {
  if (!keys_) return Fail("there are no keys for the store");
  if (rejection_) return Fail("the store refuses its keys ({})", *rejection_);
  if (keys_->expiry && now >= *keys_->expiry) return Fail("the store's keys have expired");
  return {};
}

Status Credentials::ApplyFetchResult(const Result<Keys>& fetched, WallClock::time_point now) {
  next_fetch_ = now + kPollInterval;
  if (fetched.ok()) {
    if (std::exchange(keys_, *fetched) != *fetched) rejection_.reset();
    if (keys_->expiry) next_fetch_ = now + std::max((*keys_->expiry - now) / 2, kMinInterval);
  }
  const std::string failure =
      fetched.ok() ? "" : fmt::format("{}: {}", provider_->name(), fetched.error().message);
  const bool is_new_failure = std::exchange(last_warning_, failure) != failure;
  if (const Status usable = CheckUsable(now); !usable.ok()) {
    const std::string cause = fetched.ok() ? provider_->name() + " has no others" : failure;
    const bool is_transient = !fetched.ok() && fetched.error().code == ErrorCode::kUnreachable;
    return Error{fmt::format("{}: {}", usable.error().message, cause),
                 is_transient ? ErrorCode::kUnreachable : ErrorCode::kTurnedAway};
  }
  if (!fetched.ok() && is_new_failure) LogWarning("keeping the store's keys for now: {}", failure);
  return {};
}

}  // namespace fedagg::s3
