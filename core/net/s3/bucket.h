#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "core/net/s3/access.h"
#include "core/net/s3/request.h"

namespace fedagg::s3 {

// What is to be done, apart from where and by whom.
struct Action {
  std::string method;
  std::string key;  // Empty for the bucket itself.
  Query query;
  std::optional<uint64_t> size;  // If given, the only size of body that the store will take.
};

// Thread-safe. Copies share their keys, and what they learn of the region.
class Bucket {
 public:
  // From s3://BUCKET, http(s)://HOST/BUCKET or https://BUCKET.s3.HOST, each perhaps with /PREFIX.
  static Result<Bucket> At(std::string_view location, Access access);

  const std::string& prefix() const { return prefix_; }  // Empty, or ends with a slash.
  std::string region() const;
  bool can_sign() const { return credentials_ != nullptr; }
  bool is_private() const { return IsPrivate(url()); }

  // What the URL of each object starts with.
  std::string url() const;

  // https://NAME.s3.HOST/PATH may also be a store called NAME.s3.HOST, with the bucket in the path.
  // This is that reading of the address, if it has one. Objects have the same URLs in both.
  std::optional<Bucket> InPathStyle() const;

  // Whether a URL that another has signed is of this bucket and prefix.
  bool Holds(std::string_view link) const { return link.starts_with(url()); }

  // Gets keys, or newer ones if that is due. It must have succeeded once before anything is signed.
  Status RefreshKeys(const std::stop_token& stop) const { return credentials_->Refresh(stop); }

  // Signature Version 4, in the query. We use such URLs ourselves too, so there is one signer.
  std::string Sign(const Action& action, std::chrono::seconds lifetime = std::chrono::hours(1),
                   WallClock::time_point now = WallClock::now()) const;

  // The request is signed again if the store refuses the keys, or names another region.
  Request RequestFor(const Action& action) const;

 private:
  class Region;
  struct Signer {
    Keys keys;
    std::string region;
  };

  Bucket() = default;

  Status Locate(std::string_view location, const std::string& endpoint);
  std::string HostIn(const std::string& region) const;  // As the header has it.
  Signer CurrentSigner() const;
  std::string SignAs(const Signer& signer, const Action& action, std::chrono::seconds lifetime,
                     WallClock::time_point now) const;
  Result<bool> AdjustForRetry(const Signer& refused, const ErrorReply& error_reply,
                              const std::stop_token& stop) const;

  std::string scheme_ = "https";
  bool is_amazon_ = false;  // If so, Amazon's host for the region follows host_.
  std::string host_;
  std::string path_;  // Of the bucket; empty if the host names it.
  std::string prefix_;
  std::filesystem::path ca_;
  std::shared_ptr<Region> region_;
  std::shared_ptr<Credentials> credentials_;
};

}  // namespace fedagg::s3
