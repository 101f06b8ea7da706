#pragma once

#include <string>
#include <vector>

#include "core/net/s3/bucket.h"

namespace fedagg::s3 {

// A new object on its way in: in one piece, or if it is large in parts, which anybody may send
// whom we give a signed URL.
class Upload {
 public:
  static constexpr uint64_t kPartBytes = uint64_t{16} << 20;

  // `bucket` must outlive it.
  Upload(const Bucket& bucket, std::string key, uint64_t size);

  Status Begin(const std::stop_token& stop);

  // Until all are in, each part is sent and then its ETag is added.
  bool has_all_parts() const { return next().begin == size_; }
  Range next() const;
  Action NextAction() const;
  Status Add(const std::string& etag);

  Status Complete(const std::stop_token& stop);

  Action Get() const { return {"GET", key_}; }

  // Removes it for good, however far it has got.
  Status Remove(const std::stop_token& stop) const;

 private:
  const Bucket& bucket_;
  const std::string key_;
  const uint64_t size_;
  const uint64_t part_bytes_;
  std::string id_;  // While it is open and in parts.
  std::vector<std::string> etags_;
};

}  // namespace fedagg::s3
