#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "core/net/s3/keys.h"

// Parsers for the XML replies of a store and of a token service.
namespace fedagg::s3 {

using Query = std::map<std::string, std::string>;

// The reason why a request was refused. Any field may be empty.
struct ErrorReply {
  // Whether the keys have expired or are unknown, so that other keys might be accepted.
  bool is_key_error() const;
  bool is_expired_key_error() const;

  std::string code;
  std::string message;
  std::string region;  // The region that the bucket is in.
};

// Returns nothing if the XML is not an error reply.
std::optional<ErrorReply> ParseErrorReply(std::string_view xml);

// Whether the text has the form of a region's name, and so is safe to put in a host name.
bool IsRegion(std::string_view text);

enum class ListKind : uint8_t {
  kObjects,
  kVersions,  // This list includes delete markers.
  kUploads,
};

struct ListEntry {
  std::string key;
  Query query;  // Identifies the version or the upload in a request. Empty for an object.
};

struct ListPage {
  std::vector<ListEntry> entries;
  std::optional<Query> next;  // The parameters that request the next page, if there is one.
};

// Returns the query that requests the first page.
Query ListQuery(ListKind kind, const std::string& prefix);

// Fails unless the XML is a page of that kind of list.
Result<ListPage> ParseListPage(std::string_view xml, ListKind kind);

// Parses the reply to CreateMultipartUpload.
Result<std::string> ParseUploadId(std::string_view xml);

// Parses the reply to AssumeRoleWithWebIdentity.
Result<Keys> ParseRoleKeys(std::string_view xml);

}  // namespace fedagg::s3
