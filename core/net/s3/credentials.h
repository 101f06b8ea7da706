#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "core/net/s3/keys.h"

namespace fedagg::s3 {

// A place that keys come from.
class KeyProvider {
 public:
  virtual ~KeyProvider() = default;

  // For messages: "the profile 'lab'".
  virtual std::string name() const = 0;

  // Gives the keys that the place has now. It is never called twice at once, and returns soon after
  // a stop is requested.
  virtual Result<Keys> Fetch(const std::stop_token& stop) = 0;
};

// The latest keys of a provider. Thread-safe.
class Credentials {
 public:
  explicit Credentials(std::unique_ptr<KeyProvider> provider) : provider_(std::move(provider)) {}

  // Does not block. Refresh must have succeeded once.
  Keys current() const;

  // Asks the provider if that is due: when half of the keys' life has passed, and every ten seconds
  // for keys that state no expiry. Fails only if there are then no keys that can be used.
  Status Refresh(const std::stop_token& stop, WallClock::time_point now = WallClock::now());

  // The store has refused these keys for this cause, so the next refresh must find others.
  void Reject(const Keys& keys, const std::string& cause);

  // The store does not know the keys. New ones take some seconds to reach all of Amazon's hosts, so
  // this gives true until such refusals have gone on for 30 seconds. It makes a refresh due.
  bool ShouldRetryUnknownKeys(WallClock::time_point now = WallClock::now());

 private:
  // These need mutex_.
  Status CheckUsable(WallClock::time_point now) const;
  Status ApplyFetchResult(const Result<Keys>& fetched, WallClock::time_point now);

  const std::unique_ptr<KeyProvider> provider_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any fetched_;
  bool fetching_ = false;
  std::optional<Keys> keys_;
  std::optional<std::string> rejection_;  // Of keys_.
  WallClock::time_point next_fetch_;
  WallClock::time_point first_unknown_;  // These two bound the latest series of such refusals.
  WallClock::time_point last_unknown_;
  std::string last_warning_;
};

}  // namespace fedagg::s3
