#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/tensor/model.h"
#include "proto/fleet/fleet.pb.h"

// Makes the objects that a node downloads. The bytes of an object are a head, a zero byte and a
// body. The head has the object's type, its children's ids and the size of the body. An object's id
// is the SHA-256 of its bytes.
namespace fedagg::fleet {

struct Object;
using SharedObject = std::shared_ptr<const Object>;

struct Object {
  std::string id;
  std::string start;  // The object's bytes are `start`, and then `rest`.
  Bytes rest;
  SealedModel owner;                   // The model that `rest` points into, if any.
  std::vector<SharedObject> children;  // No two have the same id.
};

using NamedObjects = std::vector<std::pair<std::string, SharedObject>>;

// Returns an Array for each tensor. It hashes the model's values, but does not copy them.
std::vector<SharedObject> MakeArrays(const SealedModel& model);

SharedObject MakeArrayRecord(const NamedObjects& arrays);
SharedObject MakeConfigRecord(const Record& record);

// A message with all of its objects.
class OutgoingMessage {
 public:
  // `metadata` has no message id yet.
  OutgoingMessage(const Metadata& metadata, const NamedObjects& records);

  const std::string& id() const { return root_->id; }
  PulledMessages Announcement() const;

  // Returns null if the message has no such object.
  SharedObject Find(const std::string& id) const;

 private:
  void Index(const SharedObject& object);

  Envelope envelope_;
  SharedObject root_;
  std::map<std::string_view, SharedObject> by_id_;
};

}  // namespace fedagg::fleet
