#include "core/s3/upload.h"

#include <algorithm>

#include "core/base/buffer.h"
#include "core/base/url.h"

namespace fedagg::s3 {
namespace {

constexpr uint64_t kMostParts = 10'000;

Status RemoveAll(const Bucket& bucket, const std::string& prefix, const std::string& kept,
                 const std::stop_token& stop) {
  const auto send = [&](const Action& action) { return bucket.RequestFor(action).Send(stop); };
  for (Action list{"GET", "", {{"list-type", "2"}, {"prefix", prefix}}};;) {
    const auto page = FEDAGG_TRY(send(list));
    if (page.body.find("<ListBucketResult") == std::string::npos) {
      return Fail("the store gives no list of the bucket's objects");
    }
    const std::vector<std::string> keys = Elements(page.body, "Key");
    for (const std::string& key : keys) {
      if (key != kept && key.starts_with(prefix)) FEDAGG_TRY(send({"DELETE", key}));
    }
    const bool has_more = page.body.find("<IsTruncated>true<") != std::string::npos;
    if (!has_more || keys.empty() || keys.back() <= list.query["start-after"]) break;
    list.query["start-after"] = keys.back();
  }
  // Some stores do not list these, and expire them instead.
  const auto uploads = send({"GET", "", {{"uploads", ""}, {"prefix", prefix}}});
  if (!uploads.ok()) return {};
  const std::vector<std::string> keys = Elements(uploads->body, "Key");
  const std::vector<std::string> ids = Elements(uploads->body, "UploadId");
  for (size_t i = 0; i < std::min(keys.size(), ids.size()); ++i) {
    if (keys[i].starts_with(prefix)) FEDAGG_TRY(send({"DELETE", keys[i], {{"uploadId", ids[i]}}}));
  }
  return {};
}

}  // namespace

Upload::Upload(const Bucket& bucket, std::string key, uint64_t size)
    : bucket_(bucket),
      key_(std::move(key)),
      size_(size),
      part_bytes_(std::max(kPartBytes, CeilDiv(size, kMostParts))) {}

Status Upload::Begin(const std::stop_token& stop) {
  if (size_ <= part_bytes_) return {};
  const auto response =
      FEDAGG_TRY(bucket_.RequestFor({"POST", key_, {{"uploads", ""}}}).Send(stop));
  const std::vector<std::string> ids = Elements(response.body, "UploadId");
  if (ids.empty() || ids.front().empty()) return Fail("the store gives an upload no id");
  id_ = ids.front();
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

// The store may have completed it without our hearing.
std::vector<Action> Upload::Removal() const {
  if (id_.empty()) return {{"DELETE", key_}};
  return {{"DELETE", key_, {{"uploadId", id_}}}, {"DELETE", key_}};
}

Status Sweep(const Bucket& bucket, const std::string& prefix, const std::string& kept,
             const std::stop_token& stop) {
  Status swept = RemoveAll(bucket, prefix, kept, stop);
  // Only the store knows whether its host name includes the bucket, and only a listing shows it.
  const std::optional<Bucket> path_style = bucket.InPathStyle();
  if (swept.ok() || swept.error().code == ErrorCode::kUnreachable || !path_style) return swept;
  const auto without_bucket = [](const std::string& key) { return key.substr(key.find('/') + 1); };
  const Status swept_by_path =
      RemoveAll(*path_style, without_bucket(prefix), without_bucket(kept), stop);
  return swept_by_path.ok() ? swept_by_path : swept;
}

}  // namespace fedagg::s3
