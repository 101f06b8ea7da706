#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "core/net/s3/access.h"
#include "core/net/s3/request.h"

namespace fedagg::s3 {

// An S3 operation, without the bucket's address and the credentials.
struct Action {
  std::string method;
  std::string key;  // Empty for an operation on the bucket itself.
  Query query;
  std::optional<uint64_t> size;  // If set, the store accepts only a body of this size.
};

// A bucket and a prefix in an S3 store. It signs the URLs of requests to them. Thread-safe. Copies
// share their keys, and also the region once the store has corrected it.
class Bucket {
 public:
  // Parses s3://BUCKET, http(s)://HOST/BUCKET or https://BUCKET.s3.HOST. Each form may end in
  // /PREFIX.
  static Result<Bucket> FromUrl(std::string_view location, Access access);

  const std::string& prefix() const { return prefix_; }  // Empty, or ends with a slash.
  std::string region() const;
  bool can_sign() const { return credentials_ != nullptr; }
  bool is_private() const { return IsPrivate(url()); }

  // Returns the text that every object's URL starts with.
  std::string url() const;

  // The address https://NAME.s3.HOST/PATH is ambiguous: it may also mean a store called
  // NAME.s3.HOST, with the bucket in the path. This returns the bucket under that second meaning,
  // if the address can have it. An object has the same URL under both meanings.
  std::optional<Bucket> InPathStyle() const;

  // Whether a URL that someone else signed points into this bucket and prefix.
  bool ContainsUrl(std::string_view link) const { return link.starts_with(url()); }

  // Fetches the first keys, or newer keys if a refresh is due. It must succeed once before anything
  // is signed.
  Status RefreshKeys(const std::stop_token& stop) const { return credentials_->Refresh(stop); }

  // Returns a presigned URL (Signature Version 4). fedagg's own requests use presigned URLs too, so
  // there is only one way of signing.
  std::string Sign(const Action& action, std::chrono::seconds lifetime = std::chrono::hours(1),
                   WallClock::time_point now = WallClock::now()) const;

  // Returns a signed request. It is signed again if the store refuses the keys, or names another
  // region.
  Request RequestFor(const Action& action) const;

 private:
  class Region;
  struct Signer {
    Keys keys;
    std::string region;
  };

  Bucket() = default;

  Status Locate(std::string_view location, const std::string& endpoint);
  std::string HostIn(const std::string& region) const;  // In the form of the Host header.
  Signer CurrentSigner() const;
  std::string SignAs(const Signer& signer, const Action& action, std::chrono::seconds lifetime,
                     WallClock::time_point now) const;
  Result<bool> AdjustForRetry(const Signer& refused, const ErrorReply& error_reply,
                              const std::stop_token& stop) const;

  std::string scheme_ = "https";
  bool is_amazon_ = false;  // If true, the host is host_ plus Amazon's host for the region.
  std::string host_;
  std::string path_;  // "/BUCKET", or empty if the bucket's name is in the host.
  std::string prefix_;
  std::filesystem::path ca_;
  std::shared_ptr<Region> region_;
  std::shared_ptr<Credentials> credentials_;
};

}  // namespace fedagg::s3
