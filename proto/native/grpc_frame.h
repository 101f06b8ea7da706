#pragma once

#include <optional>
#include <utility>

#include "proto/grpc_buffer.h"
#include "proto/native/federation.grpc.pb.h"
#include "proto/native/frame.h"

namespace fedagg::native {

template <typename Message>
grpc::ByteBuffer EncodeFrame(const Frame<Message>& frame) {
  return ToGrpcBuffer(frame.EncodeHeader(), frame.chunk_data);
}

// Empties `buffer`. Returns nothing if it did not hold a valid message.
template <typename Message>
std::optional<Frame<Message>> TakeFrame(grpc::ByteBuffer& buffer) {
  grpc::ByteBuffer taken;
  taken.Swap(&buffer);
  if (const std::optional<SharedBytes> encoded = FromGrpcBuffer(taken)) {
    if (auto frame = Frame<Message>::ParseChunk(*encoded)) return frame;
  }
  Message message;
  if (!grpc::SerializationTraits<Message>::Deserialize(&taken, &message).ok()) return std::nullopt;
  return Frame<Message>::Of(std::move(message));
}

}  // namespace fedagg::native
