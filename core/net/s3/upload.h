#pragma once

#include <string>
#include <vector>

#include "core/net/s3/bucket.h"

namespace fedagg::s3 {

// The upload of one new object. A small object is sent in one request, and a large object in
// several parts. Anyone who is given a part's signed URL can send that part.
class Upload {
 public:
  static constexpr uint64_t kPartBytes = uint64_t{16} << 20;

  // `bucket` must outlive the upload.
  Upload(const Bucket& bucket, std::string key, uint64_t size);

  // Starts a multipart upload, if the object needs more than one part.
  Status Begin(const std::stop_token& stop);

  // Until has_all_parts() is true, send the bytes of next() with NextAction(), and give the ETag of
  // the reply to Add.
  bool has_all_parts() const { return next().begin == size_; }
  Range next() const;
  Action NextAction() const;
  Status Add(const std::string& etag);

  // Joins the parts into the object. Call it once has_all_parts() is true.
  Status Complete(const std::stop_token& stop);

  Action Get() const { return {"GET", key_}; }

  // Permanently removes the object, or the parts that have been sent so far.
  Status Remove(const std::stop_token& stop) const;

 private:
  const Bucket& bucket_;
  const std::string key_;
  const uint64_t size_;
  const uint64_t part_bytes_;
  std::string id_;  // Set only while a multipart upload is unfinished.
  std::vector<std::string> etags_;
};

}  // namespace fedagg::s3
