#include "server/transport/flower/encoder.h"

#include <vector>

#include "proto/flower/messages.h"
#include "proto/flower/tensors.h"
#include "server/transport/flower/translate.h"

namespace fedagg::flower {

Encoding Encode(const GlobalModel& model) {
  return std::make_shared<const EncodedModel>(model.values);
}

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

grpc::ByteBuffer Serialize(const Task& task) {
  if (!task.encoding.has_value()) return Serialize(ToMessage(task));
  using Owner = std::shared_ptr<const EncodedModel>;
  const Owner encoded = std::any_cast<Owner>(task.encoding);
  std::vector<grpc::Slice> slices = {SerializeUpToParameters(ToMessage(task), encoded->size())};
  for (const Bytes piece : encoded->pieces()) {
    slices.emplace_back(
        const_cast<std::byte*>(piece.data()), piece.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(encoded));
  }
  return {slices.data(), slices.size()};
}

}  // namespace fedagg::flower
