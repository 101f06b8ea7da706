#include "server/transport/flower/encoder.h"

#include <vector>

#include "proto/flower/messages.h"
#include "server/transport/flower/translate.h"

namespace fedagg::flower {

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

grpc::ByteBuffer InstructionEncoder::Encode(const Instruction& instruction) {
  using Owner = std::shared_ptr<const EncodedModel>;
  const SealedModel& model = instruction.model.values;
  if (model == nullptr) return Serialize(ToMessage(instruction));
  const std::lock_guard lock(mutex_);
  Owner encoded = latest_.lock();
  if (encoded == nullptr || encoded->model() != model) {
    latest_ = encoded = std::make_shared<EncodedModel>(model);
  }
  std::vector<grpc::Slice> slices = {
      SerializeUpToParameters(ToMessage(instruction), encoded->size())};
  for (const Bytes piece : encoded->pieces()) {
    slices.emplace_back(
        const_cast<std::byte*>(piece.data()), piece.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(encoded));
  }
  return {slices.data(), slices.size()};
}

}  // namespace fedagg::flower
