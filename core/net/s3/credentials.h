#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "core/net/s3/keys.h"

namespace fedagg::s3 {

// A source of keys.
class KeyProvider {
 public:
  virtual ~KeyProvider() = default;

  // The source's name in messages, such as "the profile 'lab'".
  virtual std::string name() const = 0;

  // Returns the source's current keys. Two calls never run at the same time. It must return soon
  // after a stop is requested.
  virtual Result<Keys> Fetch(const std::stop_token& stop) = 0;
};

// Caches the latest keys of a provider, and refreshes them. Thread-safe.
class Credentials {
 public:
  explicit Credentials(std::unique_ptr<KeyProvider> provider) : provider_(std::move(provider)) {}

  // Returns the cached keys without blocking. Refresh must have succeeded at least once.
  Keys current() const;

  // Fetches keys from the provider if a refresh is due. It is due when half of the keys' lifetime
  // has passed, or every ten seconds for keys that have no expiry. Fails only if there are no
  // usable keys afterwards.
  Status Refresh(const std::stop_token& stop, WallClock::time_point now = WallClock::now());

  // Records that the store refused these keys, and why. The next refresh fails unless it finds
  // different keys.
  void Reject(const Keys& keys, const std::string& cause);

  // Call this when the store does not recognise the keys. New keys take some seconds to reach all
  // of Amazon's hosts, so this returns true until such errors have continued for 30 seconds. It
  // also makes a refresh due within a second.
  bool ShouldRetryUnknownKeys(WallClock::time_point now = WallClock::now());

 private:
  // The caller of these two methods must hold mutex_.
  Status CheckUsable(WallClock::time_point now) const;
  Status ApplyFetchResult(const Result<Keys>& fetched, WallClock::time_point now);

  const std::unique_ptr<KeyProvider> provider_;

  mutable std::mutex mutex_;  // Guards the members below.
  std::condition_variable_any fetched_;
  bool fetching_ = false;
  std::optional<Keys> keys_;
  std::optional<std::string> rejection_;  // Why the store refused keys_, if it did.
  WallClock::time_point next_fetch_;
  // The times of the first and the last error in the latest series of "unknown keys" errors.
  WallClock::time_point first_unknown_;
  WallClock::time_point last_unknown_;
  std::string last_warning_;
};

}  // namespace fedagg::s3
