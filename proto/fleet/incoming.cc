#include "proto/fleet/incoming.h"

#include <algorithm>

#include "core/crypto/hash.h"
#include "core/io/protobuf_wire.h"
#include "core/json/json.h"
#include "core/tensor/schema.h"
#include "core/text/units.h"
#include "proto/fleet/values.h"
#include "proto/limits.h"

namespace fedagg::fleet {
namespace {

constexpr size_t kIdDigits = 64;
constexpr size_t kMaxRecords = 64;
constexpr size_t kMaxRequestFields = 16;
constexpr size_t kMaxChunkHeadBytes = 64;
// This allows for the most tensors that a model may have, and for 2 TB in chunks of Flower's size.
constexpr size_t kMaxObjects = 8 * kMaxTensors;
// The most bytes that are parsed for one message, apart from its chunks.
constexpr size_t kMaxDescriptionBytes = size_t{32} << 20;

bool IsObjectId(std::string_view id) {
  return id.size() == kIdDigits && id.find_first_not_of("0123456789abcdef") == id.npos;
}

// Protobuf's parser has already limited the depth of the tree.
// NOLINTNEXTLINE(misc-no-recursion)
Status CollectIds(const ObjectTree& tree, std::set<std::string>& ids) {
  if (!IsObjectId(tree.object_id())) return Fail("the id of an object is not a SHA-256");
  ids.insert(tree.object_id());
  if (ids.size() > kMaxObjects) return Fail("its objects are over the limit of {}", kMaxObjects);
  for (const ObjectTree& child : tree.children()) FEDAGG_TRY(CollectIds(child, ids));
  return {};
}

// Sets the object's type, children and body.
Status ParseHead(ReceivedObject& object, std::vector<std::byte>& scratch) {
  const Error damaged = Fail("the head of an object is damaged");
  std::string_view content = FEDAGG_TRY(object.content.Read(scratch, kMaxChunkHeadBytes));
  if (content.find('\0') == content.npos) content = FEDAGG_TRY(object.content.Read(scratch));
  const size_t end = content.find('\0');
  const std::string_view head = content.substr(0, end);
  const size_t first_space = head.find(' ');
  const size_t last_space = head.rfind(' ');
  if (end == content.npos || first_space == last_space || first_space > kIdDigits) return damaged;
  object.body = object.content.After(end + 1);
  if (ParseNumber<size_t>(head.substr(last_space + 1)) != object.body.size) return damaged;
  object.type = head.substr(0, first_space);
  const std::string_view ids = head.substr(first_space + 1, last_space - first_space - 1);
  for (size_t at = 0; at < ids.size(); at += kIdDigits + 1) {
    if (!IsObjectId(object.children.emplace_back(ids.substr(at, kIdDigits)))) return damaged;
  }
  return {};
}

class RecordReader {
 public:
  explicit RecordReader(const ReceivedObjects& objects) : objects_(objects) {}

  Result<Records> ReadMessage(const std::string& id) {
    const ReceivedObject* message = FEDAGG_TRY(Find(id, {"Message"}));
    if (message->children.size() != 1) return Fail("its message has no content");
    const ReceivedObject* content = FEDAGG_TRY(Find(message->children[0], {"RecordDict"}));
    Records records;
    for (const auto& [key, record_id] : FEDAGG_TRY(ReadDictionary(*content, kMaxRecords))) {
      const ReceivedObject* record =
          FEDAGG_TRY(Find(record_id, {"ArrayRecord", "MetricRecord", "ConfigRecord"}));
      if (record->type == "ArrayRecord") {
        records.arrays[key] = FEDAGG_TRY(ReadArrays(*record));
      } else if (record->type == "MetricRecord") {
        records.metrics[key] = FEDAGG_TRY(ReadValues(*record).In("metrics"));
      } else {
        records.configs.emplace(key, ReadValues(*record));
      }
    }
    return records;
  }

 private:
  using Entries = std::vector<std::pair<std::string, std::string>>;

  Result<const ReceivedObject*> Find(const std::string& id,
                                     std::initializer_list<std::string_view> types) const {
    const auto entry = objects_.find(id);
    if (entry != objects_.end() && IsOneOf(entry->second.type, types)) return &entry->second;
    return Fail("its message lacks an object of the type {}", *types.begin());
  }

  // The result is valid until the next call.
  Result<std::string_view> BodyOf(const ReceivedObject& object) {
    if (object.body.size > bytes_left_) {
      return Fail("its records are over the limit of {}", FormatSize(kMaxDescriptionBytes));
    }
    bytes_left_ -= object.body.size;
    return object.body.Read(scratch_);
  }

  // Returns the names and the ids, in the order of the text. That is the order of the tensors.
  Result<Entries> ReadDictionary(const ReceivedObject& object, size_t limit) {
    const std::string_view body = FEDAGG_TRY(BodyOf(object));
    const std::string_view text =
        FEDAGG_TRY(WithinJsonLimits(body, {.width = limit, .entries = limit}).In(object.type));
    std::vector<std::string> keys;
    const auto note_key = [&](int, json::Parsed::parse_event_t event, const json::Parsed& key) {
      if (event == json::Parsed::parse_event_t::key) keys.push_back(key.get<std::string>());
      return event != json::Parsed::parse_event_t::object_start || keys.empty();
    };
    const json::Parsed parsed = json::Parsed::parse(text, note_key, /*allow_exceptions=*/false);
    const Error damaged = Fail("its {} is damaged", object.type);
    if (!parsed.is_object() || parsed.size() != keys.size()) return damaged;
    Entries entries;
    for (std::string& key : keys) {
      const auto id = parsed.find(key);
      if (id == parsed.end() || !id->is_string()) return damaged;
      entries.emplace_back(std::move(key), id->get<std::string>());
    }
    return entries;
  }

  Result<std::vector<ReceivedArray>> ReadArrays(const ReceivedObject& record) {
    std::vector<ReceivedArray> arrays;
    for (const auto& [name, id] : FEDAGG_TRY(ReadDictionary(record, kMaxTensors))) {
      const ReceivedObject* array = FEDAGG_TRY(Find(id, {"Array"}));
      ReceivedArray received{name, FEDAGG_TRY(ReadChunks(*array).In(Truncate(name, 64)))};
      // A legacy client marks an empty list with one array that has no bytes.
      if (!received.chunks.empty()) arrays.push_back(std::move(received));
    }
    return arrays;
  }

  // The array's dtype and shape are not read, because a legacy client leaves them empty.
  Result<std::vector<StoredRange>> ReadChunks(const ReceivedObject& array) {
    const std::string_view body = FEDAGG_TRY(BodyOf(array));
    FEDAGG_TRY(WithinJsonLimits(body, {.entries = kMaxObjects}));
    return json::Read(body, [&](const json::Parsed& json) -> Result<std::vector<StoredRange>> {
      std::vector<StoredRange> chunks;
      for (const json::Parsed& position : json.at("arraychunk_ids")) {
        if (json::CountOf(position) >= array.children.size()) return Fail("a chunk is missing");
        if (chunks_left_-- == 0) return Fail("its chunks are over the limit of {}", kMaxObjects);
        const std::string& id = array.children[json::CountOf(position)];
        chunks.push_back(FEDAGG_TRY(Find(id, {"ArrayChunk"}))->body);
      }
      return chunks;
    });
  }

  Result<ScalarMap> ReadValues(const ReceivedObject& object) {
    if (object.body.size > kMaxEnvelopeBytes) {
      return Fail("{} are over the limit of {}", FormatSize(object.body.size),
                  FormatSize(kMaxEnvelopeBytes));
    }
    const std::string_view body = FEDAGG_TRY(BodyOf(object));
    Record record;
    if (record.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
      return FromRecord(record);
    }
    return Fail("its {} is damaged", object.type);
  }

  const ReceivedObjects& objects_;
  std::vector<std::byte> scratch_;
  size_t bytes_left_ = kMaxDescriptionBytes;
  size_t chunks_left_ = kMaxObjects;
};

}  // namespace

Result<std::string_view> StoredRange::Read(std::vector<std::byte>& scratch, size_t limit) const {
  return AsText(FEDAGG_TRY(bytes->Read(offset, std::min(size, limit), scratch)));
}

Result<std::set<std::string>> IdsIn(const ObjectTree& tree) {
  std::set<std::string> ids;
  FEDAGG_TRY(CollectIds(tree, ids));
  return ids;
}

Result<ReceivedObject> ParsePushedObject(const StoredRange& request) {
  const Error damaged = Fail("the request with an object is damaged");
  ReceivedObject object{.content = {request.bytes}};
  std::vector<std::byte> scratch;
  StoredRange rest = request;
  for (size_t count = 1; rest.size > 0; ++count) {
    const Bytes start = AsBytes(FEDAGG_TRY(rest.Read(scratch, wire::kMaxFieldStartBytes)));
    Rope unread({&start, 1});
    const wire::FieldStart field = FEDAGG_TRY(wire::TakeFieldStart(unread));
    rest = rest.After(start.size() - unread.size());
    if (count > kMaxRequestFields || field.bytes_left > rest.size) return damaged;
    const StoredRange value{rest.bytes, rest.offset, static_cast<size_t>(field.bytes_left)};
    rest = rest.After(value.size);
    if (!field.delimited) continue;
    if (field.number == PushedObject::kContentFieldNumber) {
      object.content = value;
    } else if (field.number == PushedObject::kObjectIdFieldNumber) {
      object.id = FEDAGG_TRY(value.Read(scratch, kIdDigits + 1));
    } else if (field.number == PushedObject::kSessionIdFieldNumber) {
      object.session_id = FEDAGG_TRY(value.Read(scratch, kIdDigits + 1));
    }
  }
  FEDAGG_TRY(ParseHead(object, scratch));
  return object;
}

Status CheckId(const ReceivedObject& object, std::vector<std::byte>& scratch) {
  if (crypto::Sha256(FEDAGG_TRY(object.content.Read(scratch))) == object.id) return {};
  return Fail("an object does not match its id");
}

Result<Records> ReadRecords(const std::string& message_id, const ReceivedObjects& objects) {
  return RecordReader(objects).ReadMessage(message_id);
}

}  // namespace fedagg::fleet
