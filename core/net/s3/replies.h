#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "core/net/s3/keys.h"

// The XML that a store or a token service answers with.
namespace fedagg::s3 {

using Query = std::map<std::string, std::string>;

// Why a request was refused. Any field may be empty.
struct ErrorReply {
  // Whether the keys have expired or are unknown, so that other keys might be accepted.
  bool is_key_error() const;
  bool is_expired_key_error() const;

  std::string code;
  std::string message;
  std::string region;  // The bucket's.
};

// Gives nothing unless the XML is an error.
std::optional<ErrorReply> ParseRefusal(std::string_view xml);

// Whether the text could be the name of a region, and so is safe in a host name.
bool IsRegion(std::string_view text);

enum class ListKind : uint8_t {
  kObjects,
  kVersions,  // Delete markers are among them.
  kUploads,
};

struct ListEntry {
  std::string key;
  Query query;  // Names the version or the upload in a request. It is empty for an object.
};

struct ListPage {
  std::vector<ListEntry> entries;
  std::optional<Query> next;  // What to add to the request for the next page, if there is one.
};

// The query that asks for the first page.
Query ListQuery(ListKind kind, const std::string& prefix);

// Fails unless the XML is a page of that kind of list.
Result<ListPage> ParseListPage(std::string_view xml, ListKind kind);

// From the answer to CreateMultipartUpload.
Result<std::string> ParseUploadId(std::string_view xml);

// From the answer to AssumeRoleWithWebIdentity.
Result<Keys> ParseRoleKeys(std::string_view xml);

}  // namespace fedagg::s3
