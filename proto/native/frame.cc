#include "proto/native/frame.h"

#include "core/io/protobuf_wire.h"

namespace fedagg::native {
namespace {

// The fields of a chunk other than its data take far less than this.
constexpr size_t kMaxChunkHeaderBytes = 256;

}  // namespace

template <typename Message>
std::optional<Frame<Message>> Frame<Message>::ParseChunk(const SharedBytes& encoded) {
  Rope rest = encoded.rope();
  Result<wire::Field> chunk = wire::TakeField(rest);
  if (!chunk.ok() || chunk->number != Message::kChunkFieldNumber || !chunk->delimited ||
      !rest.empty()) {
    return std::nullopt;
  }
  Rope data;
  std::string other_fields;
  while (!chunk->payload.empty()) {
    const Result<wire::Field> field = wire::TakeField(chunk->payload);
    if (!field.ok()) return std::nullopt;
    if (field->number == v1::Chunk::kDataFieldNumber && field->delimited) {
      data = field->payload;
    } else if (other_fields.size() + field->whole.size() <= kMaxChunkHeaderBytes) {
      other_fields += field->whole.ToString();
    } else {
      return std::nullopt;
    }
  }
  Frame frame{.chunk_data = {.owner = encoded.owner}};
  if (!frame.message.mutable_chunk()->ParseFromString(other_fields)) return std::nullopt;
  while (!data.empty()) frame.chunk_data.pieces.push_back(data.TakePiece());
  return frame;
}

// Protobuf allows the fields of a message in any order, so the data can come last.
template <typename Message>
std::string Frame<Message>::EncodeHeader() const {
  if (!message.has_chunk()) return message.SerializeAsString();
  const size_t size = chunk_data.size();
  const std::string fields =
      message.chunk().SerializeAsString() + wire::FieldHeader(v1::Chunk::kDataFieldNumber, size);
  return wire::FieldHeader(Message::kChunkFieldNumber, fields.size() + size) + fields;
}

template <typename Message>
size_t Frame<Message>::EncodedSize() const {
  return message.has_chunk() ? EncodeHeader().size() + chunk_data.size() : message.ByteSizeLong();
}

template struct Frame<v1::ClientMessage>;
template struct Frame<v1::ServerMessage>;

}  // namespace fedagg::native
