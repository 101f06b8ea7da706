#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/base/scalar.h"
#include "proto/fleet/fleet.pb.h"

// Reads the objects that a node uploads. outgoing.h describes their format. A node sends children
// before their parents, so the bytes of tensors must be kept until their names come.
namespace fedagg::fleet {

// Bytes that are kept in memory or in a file.
class StoredBytes {
 public:
  virtual ~StoredBytes() = default;

  // The result is valid until `scratch` changes.
  virtual Result<Bytes> Read(size_t offset, size_t size, std::vector<std::byte>& scratch) const = 0;
};

struct StoredRange {
  std::shared_ptr<const StoredBytes> bytes;
  size_t offset = 0;
  size_t size = 0;

  StoredRange After(size_t count) const { return {bytes, offset + count, size - count}; }

  // Reads the first `limit` bytes, or all if they are fewer. See StoredBytes::Read.
  Result<std::string_view> Read(std::vector<std::byte>& scratch, size_t limit = SIZE_MAX) const;
};

struct ReceivedObject {
  std::string id;
  std::string session_id;
  std::string type;
  std::vector<std::string> children;
  StoredRange content;  // The head and the body.
  StoredRange body;
};

// Returns the distinct ids in the tree. Fails if they are too many, or if one is not a SHA-256.
Result<std::set<std::string>> IdsIn(const ObjectTree& tree);

// Parses the body of a push-object request. It does not read the body of a chunk.
Result<ReceivedObject> ParsePushedObject(const StoredRange& request);

// Checks that the object's id is the hash of its content. That finds accidents, but not a dishonest
// node, because the node chooses both.
Status CheckId(const ReceivedObject& object, std::vector<std::byte>& scratch);

// An npy file, in pieces.
struct ReceivedArray {
  std::string name;
  std::vector<StoredRange> chunks;
};

// The records of a message, by their keys.
struct Records {
  std::map<std::string, std::vector<ReceivedArray>> arrays;
  std::map<std::string, ScalarMap> metrics;

  // A record that is over the limits has an error, which matters only if the record is used.
  std::map<std::string, Result<ScalarMap>> configs;
};

using ReceivedObjects = std::map<std::string, ReceivedObject>;  // By id.

// Objects may refer to one another many times, so this also limits the size of its result.
Result<Records> ReadRecords(const std::string& message_id, const ReceivedObjects& objects);

}  // namespace fedagg::fleet
