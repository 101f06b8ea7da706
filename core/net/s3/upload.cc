#include "core/net/s3/upload.h"

#include <algorithm>

#include "core/base/buffer.h"
#include "core/net/s3/sweep.h"
#include "core/net/url.h"

namespace fedagg::s3 {
namespace {

constexpr uint64_t kMaxParts = 10'000;

}  // namespace

Upload::Upload(const Bucket& bucket, std::string key, uint64_t size)
    : bucket_(bucket),
      key_(std::move(key)),
      size_(size),
      part_bytes_(std::max(kPartBytes, CeilDiv(size, kMaxParts))) {}

Status Upload::Begin(const std::stop_token& stop) {
  if (size_ <= part_bytes_) return {};
  const auto response =
      FEDAGG_TRY(bucket_.RequestFor({"POST", key_, {{"uploads", ""}}}).Send(stop));
  id_ = FEDAGG_TRY(ParseUploadId(response.body));
  return {};
}

Range Upload::next() const {
  const uint64_t begin = std::min(size_, etags_.size() * part_bytes_);
  return {begin, std::min(size_, begin + part_bytes_)};
}

Action Upload::NextAction() const {
  Action put{.method = "PUT", .key = key_, .size = next().end - next().begin};
  if (!id_.empty())
    put.query = {{"partNumber", std::to_string(etags_.size() + 1)}, {"uploadId", id_}};
  return put;
}

// It may be a client's word, and will stand in XML.
Status Upload::Add(const std::string& etag) {
  if (etag.empty() || etag.size() > 256 || PercentEncoded(etag, "\"+/=") != etag) {
    return Fail("a part has no valid ETag");
  }
  etags_.push_back(etag);
  return {};
}

Status Upload::Complete(const std::stop_token& stop) {
  if (id_.empty()) return {};
  std::string xml = "<CompleteMultipartUpload>";
  for (size_t i = 0; i < etags_.size(); ++i) {
    xml += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1, etags_[i]);
  }
  xml += "</CompleteMultipartUpload>";
  Request request = bucket_.RequestFor({"POST", key_, {{"uploadId", id_}}});
  request.body = {AsBytes(xml)};
  FEDAGG_TRY(request.Send(stop));
  id_.clear();
  return {};
}

// The store may have completed it without our hearing, and then knows no such upload.
Status Upload::Remove(const std::stop_token& stop) const {
  if (!id_.empty()) (void)bucket_.RequestFor({"DELETE", key_, {{"uploadId", id_}}}).Send(stop);
  return s3::Remove(bucket_, key_, stop);
}

}  // namespace fedagg::s3
