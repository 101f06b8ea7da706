#include "core/net/s3/upload.h"

#include <algorithm>
#include <sstream>

#include <pugixml.hpp>

#include "core/base/buffer.h"
#include "core/net/s3/remove.h"
#include "core/net/url.h"

namespace fedagg::s3 {
namespace {

constexpr uint64_t kMaxParts = 10'000;

// Returns the body of a CompleteMultipartUpload request.
std::string CompletionXml(const std::vector<std::string>& etags) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  for (size_t number = 0; const std::string& etag : etags) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = ++number;
    part.append_child("ETag").text() = etag.c_str();
  }
  std::ostringstream xml;
  document.save(xml, "", pugi::format_raw | pugi::format_no_declaration);
  return xml.str();
}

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

// The ETag may come from a client, so it is checked before it is sent on to the store.
Status Upload::Add(const std::string& etag) {
  if (etag.empty() || etag.size() > 256 || PercentEncoded(etag, "\"+/=") != etag) {
    return Fail("a part has no valid ETag");
  }
  etags_.push_back(etag);
  return {};
}

Status Upload::Complete(const std::stop_token& stop) {
  if (id_.empty()) return {};
  const std::string xml = CompletionXml(etags_);
  Request request = bucket_.RequestFor({"POST", key_, {{"uploadId", id_}}});
  request.body = {AsBytes(xml)};
  FEDAGG_TRY(request.Send(stop));
  id_.clear();
  return {};
}

// The first request may fail without harm: the store may have completed the upload although its
// reply was lost, and then it no longer knows the upload's id.
Status Upload::Remove(const std::stop_token& stop) const {
  if (!id_.empty()) (void)bucket_.RequestFor({"DELETE", key_, {{"uploadId", id_}}}).Send(stop);
  return s3::Remove(bucket_, key_, stop);
}

}  // namespace fedagg::s3
