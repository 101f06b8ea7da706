#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "core/s3/request.h"

namespace fedagg::s3 {

struct Keys {
  // From the usual AWS_* variables.
  static std::optional<Keys> FromEnvironment();

  std::string id;
  std::string secret;
  std::string session_token;
};

// What is to be done, apart from where and by whom.
struct Action {
  std::string method;
  std::string key;  // Empty for the bucket itself.
  std::map<std::string, std::string> query;
  std::optional<uint64_t> size;  // If given, the only size of body that the store will take.
};

class Bucket {
 public:
  // From s3://BUCKET, http(s)://HOST/BUCKET or https://BUCKET.s3.HOST, each perhaps with /PREFIX.
  static Result<Bucket> At(std::string_view location, std::optional<Keys> keys,
                           std::filesystem::path ca);

  const std::string& prefix() const { return prefix_; }  // Empty, or ends with a slash.
  bool can_sign() const { return keys_.has_value(); }
  bool is_private() const { return IsPrivate(url_); }

  // https://NAME.s3.HOST/PATH may also be a store called NAME.s3.HOST, with the bucket in the path.
  // This is that reading of the address, if it has one. Objects have the same URLs in both.
  std::optional<Bucket> InPathStyle() const;

  // Whether a URL that another has signed is of this bucket and prefix.
  bool Holds(std::string_view url) const;

  // Signature Version 4, in the query. We use such URLs ourselves too, so there is one signer.
  std::string Sign(
      const Action& action, std::chrono::seconds lifetime = std::chrono::hours(1),
      std::chrono::system_clock::time_point now = std::chrono::system_clock::now()) const;

  Request RequestFor(const Action& action) const { return {action.method, Sign(action), ca_}; }

 private:
  Bucket() = default;

  std::string host_;  // As the header has it.
  std::string url_;   // Of that host.
  std::string path_;  // Of the bucket; empty if the host names it.
  std::string prefix_;
  std::string region_;
  std::optional<Keys> keys_;
  std::filesystem::path ca_;
};

}  // namespace fedagg::s3
