#include "core/net/s3/replies.h"

#include <algorithm>
#include <array>

#include <pugixml.hpp>

#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

constexpr size_t kMaxCodeBytes = 64;
constexpr size_t kMaxMessageBytes = 300;
constexpr size_t kMaxRegionBytes = 63;

// The error codes for keys that are expired or unknown. InvalidTokenId is MinIO's, and the others
// are Amazon's. MinIO reports expired keys as unknown.
constexpr auto kKeyCodes =
    std::to_array<std::string_view>({"ExpiredToken", "InvalidAccessKeyId", "InvalidToken",
                                     "InvalidTokenId", "TokenRefreshRequired"});

// An XML element of a reply, and the query parameter that takes the element's text.
struct Field {
  const char* element = "";
  const char* parameter = "";
};

struct ListFormat {
  const char* noun;
  const char* root;
  std::array<std::string_view, 2> entries;
  Field id;
  std::array<Field, 2> markers;
};

// The entries are in the order of ListKind.
constexpr std::array<ListFormat, 3> kListFormats = {{
    {"objects",
     "ListBucketResult",
     {"Contents"},
     {},
     {{{"NextContinuationToken", "continuation-token"}}}},
    {"versions",
     "ListVersionsResult",
     {"Version", "DeleteMarker"},
     {"VersionId", "versionId"},
     {{{"NextKeyMarker", "key-marker"}, {"NextVersionIdMarker", "version-id-marker"}}}},
    {"uploads",
     "ListMultipartUploadsResult",
     {"Upload"},
     {"UploadId", "uploadId"},
     {{{"NextKeyMarker", "key-marker"}, {"NextUploadIdMarker", "upload-id-marker"}}}},
}};

// Returns an empty document if the XML is malformed.
pugi::xml_document Parse(std::string_view xml) {
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size(), pugi::parse_default, pugi::encoding_utf8)) {
    document.reset();
  }
  return document;
}

void AddField(const pugi::xml_node& node, const Field& field, Query& query) {
  const std::string text = *field.element != 0 ? node.child_value(field.element) : "";
  if (!text.empty()) query[field.parameter] = text;
}

}  // namespace

bool ErrorReply::is_key_error() const { return std::ranges::count(kKeyCodes, code) > 0; }

bool ErrorReply::is_expired_key_error() const {
  return code == "ExpiredToken" || code == "TokenRefreshRequired";
}

std::optional<ErrorReply> ParseErrorReply(std::string_view xml) {
  const pugi::xml_document document = Parse(xml);
  const pugi::xml_node wrapper = document.child("ErrorResponse");  // A token service adds this.
  const pugi::xml_node error = wrapper.empty() ? document.child("Error") : wrapper.child("Error");
  if (error.empty()) return std::nullopt;
  const std::string_view message = error.child_value("Message");
  const std::string region = error.child_value("Region");
  return ErrorReply{
      Truncate(error.child_value("Code"), kMaxCodeBytes),
      Truncate(message.substr(0, message.find_last_not_of('.') + 1), kMaxMessageBytes),
      IsRegion(region) ? region : ""};
}

bool IsRegion(std::string_view text) {
  return !text.empty() && text.size() <= kMaxRegionBytes &&
         text.find_first_not_of(
             "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") ==
             std::string_view::npos;
}

Query ListQuery(ListKind kind, const std::string& prefix) {
  if (kind == ListKind::kObjects) return {{"list-type", "2"}, {"prefix", prefix}};
  return {{kind == ListKind::kVersions ? "versions" : "uploads", ""}, {"prefix", prefix}};
}

Result<ListPage> ParseListPage(std::string_view xml, ListKind kind) {
  const ListFormat& format = kListFormats.at(static_cast<size_t>(kind));
  const pugi::xml_document document = Parse(xml);
  const pugi::xml_node root = document.child(format.root);
  if (root.empty()) return Fail("the store gives no list of the bucket's {}", format.noun);
  ListPage page;
  for (const pugi::xml_node& node : root.children()) {
    if (node.type() != pugi::node_element || std::ranges::count(format.entries, node.name()) == 0)
      continue;
    ListEntry& entry = page.entries.emplace_back(ListEntry{node.child_value("Key")});
    AddField(node, format.id, entry.query);
  }
  if (!root.child("IsTruncated").text().as_bool()) return page;
  page.next.emplace();
  for (const Field& marker : format.markers) AddField(root, marker, *page.next);
  if (page.next->empty()) return Fail("the store does not say where its list goes on");
  return page;
}

Result<std::string> ParseUploadId(std::string_view xml) {
  const pugi::xml_document document = Parse(xml);
  std::string id = document.document_element().child_value("UploadId");
  if (id.empty()) return Fail("the store gives an upload no id");
  return id;
}

Result<Keys> ParseRoleKeys(std::string_view xml) {
  const pugi::xml_document document = Parse(xml);
  const pugi::xml_node node =
      document.document_element().child("AssumeRoleWithWebIdentityResult").child("Credentials");
  Keys keys{node.child_value("AccessKeyId"), node.child_value("SecretAccessKey"),
            node.child_value("SessionToken")};
  if (!keys.is_complete()) return Fail("its answer has no keys");
  keys.expiry = FEDAGG_TRY(ParseExpiry(node.child_value("Expiration")));
  return keys;
}

}  // namespace fedagg::s3
