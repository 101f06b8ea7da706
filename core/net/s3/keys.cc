#include "core/net/s3/keys.h"

#include <algorithm>
#include <cstring>
#include <ctime>

#include <nlohmann/json.hpp>

#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

// The start of the year 2200. WallClock cannot represent times that are much later.
constexpr std::time_t kLatestExpiry = 7'258'118'400;

}  // namespace

Result<WallClock::time_point> ParseExpiry(std::string_view text) {
  const std::string terminated(text);
  std::tm time{};
  const char* rest = strptime(terminated.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  if (rest != nullptr) rest = strptime(rest + std::strspn(rest, ".0123456789"), "%z", &time);
  if (rest == nullptr || *rest != 0) {
    return Fail("the expiry '{}' is not a time such as 2030-01-01T12:00:00Z", Truncate(text, 40));
  }
  const std::time_t offset = time.tm_gmtoff;
  return WallClock::from_time_t(std::clamp<std::time_t>(timegm(&time) - offset, 0, kLatestExpiry));
}

Result<Keys> ParseProcessKeys(std::string_view json) {
  const nlohmann::json object = nlohmann::json::parse(json, nullptr, false);
  const auto text = [&](const char* key) {
    const auto entry = object.find(key);
    return entry != object.end() && entry->is_string() ? entry->get<std::string>() : "";
  };
  Keys keys{text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken")};
  if (!keys.is_complete()) return Fail("it prints no JSON with AccessKeyId and SecretAccessKey");
  if (const std::string expiry = text("Expiration"); !expiry.empty()) {
    keys.expiry = FEDAGG_TRY(ParseExpiry(expiry));
  }
  return keys;
}

}  // namespace fedagg::s3
