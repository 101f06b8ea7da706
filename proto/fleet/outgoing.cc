#include "proto/fleet/outgoing.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "core/crypto/hash.h"
#include "core/json/json.h"
#include "core/tensor/npy.h"

namespace fedagg::fleet {
namespace {

// Each chunk is one request, and a request that is cut starts again.
constexpr size_t kChunkBytes = size_t{4} << 20;

SharedObject MakeObject(std::string_view type, const std::vector<SharedObject>& children,
                        std::string_view body, Bytes rest = {}, SealedModel owner = nullptr) {
  Object object{.rest = rest, .owner = std::move(owner)};
  std::set<std::string_view> seen;
  std::vector<std::string_view> ids;
  for (const SharedObject& child : children) {
    if (!seen.insert(child->id).second) continue;
    ids.emplace_back(child->id);
    object.children.push_back(child);
  }
  object.start = fmt::format("{} {} {}", type, fmt::join(ids, ","), body.size() + rest.size());
  object.start.append(1, '\0').append(body);
  object.id = crypto::Sha256(object.start, AsText(rest));
  return std::make_shared<const Object>(std::move(object));
}

// The text is joined here, because the library would search the whole object for each new key.
SharedObject MakeDictionary(std::string_view type, const NamedObjects& entries) {
  std::vector<SharedObject> children;
  std::vector<std::string> members;
  for (const auto& [name, child] : entries) {
    children.push_back(child);
    members.push_back(fmt::format(R"({}: "{}")", Trim(json::Dump(name, -1)), child->id));
  }
  return MakeObject(type, children, fmt::format("{{{}}}", fmt::join(members, ", ")));
}

// The chunks of an array are the pieces of its npy file.
SharedObject MakeArray(const SealedModel& model, size_t tensor) {
  const TensorType& type = model->schema().tensors()[tensor].type;
  std::string header = NpyHeader(type);
  std::vector<SharedObject> chunks;
  std::map<std::string_view, size_t> position_of;
  std::vector<size_t> positions;
  for (Bytes values = model->tensor(tensor); !header.empty() || !values.empty();) {
    const Bytes piece = values.first(std::min(values.size(), kChunkBytes));
    values = values.subspan(piece.size());
    chunks.push_back(MakeObject("ArrayChunk", {}, std::exchange(header, {}), piece, model));
    positions.push_back(position_of.emplace(chunks.back()->id, position_of.size()).first->second);
  }
  const json::Json body = {{"dtype", NameOf(type.dtype)},
                           {"shape", type.shape},
                           {"stype", "numpy.ndarray"},
                           {"arraychunk_ids", positions}};
  return MakeObject("Array", chunks, body.dump());
}

// NOLINTNEXTLINE(misc-no-recursion): a message has five levels.
void FillTree(const Object& object, ObjectTree& tree) {
  tree.set_object_id(object.id);
  for (const SharedObject& child : object.children) FillTree(*child, *tree.add_children());
}

}  // namespace

std::vector<SharedObject> MakeArrays(const SealedModel& model) {
  std::vector<SharedObject> arrays(model->schema().tensors().size());
  for (size_t i = 0; i < arrays.size(); ++i) arrays[i] = MakeArray(model, i);
  return arrays;
}

SharedObject MakeArrayRecord(const NamedObjects& arrays) {
  return MakeDictionary("ArrayRecord", arrays);
}

SharedObject MakeConfigRecord(const Record& record) {
  return MakeObject("ConfigRecord", {}, record.SerializeAsString());
}

OutgoingMessage::OutgoingMessage(const Metadata& metadata, const NamedObjects& records) {
  *envelope_.mutable_metadata() = metadata;
  root_ =
      MakeObject("Message", {MakeDictionary("RecordDict", records)}, envelope_.SerializeAsString());
  envelope_.mutable_metadata()->set_message_id(root_->id);
  envelope_.mutable_content();
  Index(root_);
}

// NOLINTNEXTLINE(misc-no-recursion): a message has five levels.
void OutgoingMessage::Index(const SharedObject& object) {
  by_id_.emplace(object->id, object);
  for (const SharedObject& child : object->children) Index(child);
}

PulledMessages OutgoingMessage::Announcement() const {
  PulledMessages pulled;
  *pulled.add_messages() = envelope_;
  FillTree(*root_, *pulled.add_trees());
  return pulled;
}

SharedObject OutgoingMessage::Find(const std::string& id) const {
  const auto entry = by_id_.find(id);
  return entry != by_id_.end() ? entry->second : nullptr;
}

}  // namespace fedagg::fleet
