#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg::s3 {

using WallClock = std::chrono::system_clock;

// The credentials that sign a request.
struct Keys {
  bool is_complete() const { return !id.empty() && !secret.empty(); }
  bool operator==(const Keys&) const = default;

  std::string id;
  std::string secret;
  std::string session_token;
  std::optional<WallClock::time_point> expiry;  // Keys can expire even if this is not set.
};

// Parses a time in the format of RFC 3339, such as 2030-01-01T12:00:00Z.
Result<WallClock::time_point> ParseExpiry(std::string_view text);

// Parses the JSON that a profile's credential_process prints. No error quotes the JSON.
Result<Keys> ParseProcessKeys(std::string_view json);

}  // namespace fedagg::s3
