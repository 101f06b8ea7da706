#pragma once

#include <optional>
#include <string>
#include <utility>

#include "core/base/shared_bytes.h"
#include "proto/native/federation.pb.h"

namespace fedagg::native {

// A message of the native protocol, with the data of its chunk kept outside the message. Protobuf
// would copy that data on the way in and on the way out. Here it stays in the model that is being
// sent, or in the buffers that the network filled.
template <typename Message>
struct Frame {
  // Moves the data out of the message's chunk, if it has one.
  static Frame Of(Message message) {
    if (!message.has_chunk()) return {std::move(message)};
    std::string data = std::exchange(*message.mutable_chunk()->mutable_data(), {});
    return {std::move(message), SharedBytes::Of(std::move(data))};
  }

  // Returns the frame if `encoded` is a valid message that has only a chunk. The result shares its
  // data with `encoded`. Any other message must be parsed by Protobuf.
  static std::optional<Frame> ParseChunk(const SharedBytes& encoded);

  // Returns the encoded message up to the chunk's data, which follows it.
  std::string EncodeHeader() const;
  size_t EncodedSize() const;

  Message message;
  SharedBytes chunk_data;
};

using ClientFrame = Frame<v1::ClientMessage>;
using ServerFrame = Frame<v1::ServerMessage>;

extern template struct Frame<v1::ClientMessage>;
extern template struct Frame<v1::ServerMessage>;

}  // namespace fedagg::native
