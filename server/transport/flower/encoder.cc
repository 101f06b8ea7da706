#include "server/transport/flower/encoder.h"

#include "proto/flower/messages.h"
#include "proto/flower/tensors.h"
#include "proto/grpc_buffer.h"
#include "server/transport/flower/translate.h"

namespace fedagg::flower {

Encoding Encode(const GlobalModel& model) {
  return std::make_shared<const EncodedModel>(model.values);
}

grpc::ByteBuffer Serialize(const flwr::proto::ServerMessage& message) {
  return ToGrpcBuffer(message.SerializeAsString());
}

grpc::ByteBuffer Serialize(const Task& task) {
  if (!task.encoding.has_value()) return Serialize(ToMessage(task));
  const auto encoded = std::any_cast<std::shared_ptr<const EncodedModel>>(task.encoding);
  const auto pieces = encoded->pieces();
  return ToGrpcBuffer(SerializeUpToParameters(ToMessage(task), encoded->size()),
                      {{pieces.begin(), pieces.end()}, encoded});
}

}  // namespace fedagg::flower
