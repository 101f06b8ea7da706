// Tests that chunks are encoded and parsed as Protobuf does it, and that they are not copied.

#include "proto/native/frame.h"

#include "core/base/checksum.h"
#include "proto/native/transfer.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg::native {
namespace {

v1::ClientMessage ChunkMessage() {
  v1::ClientMessage message;
  v1::Chunk& chunk = *message.mutable_chunk();
  chunk.set_task(300);
  chunk.set_offset(uint64_t{1} << 40);
  chunk.set_data(std::string(200, 'x') + "end");
  chunk.set_checksum(7);
  return message;
}

TEST(Frame, ProtobufReadsAnEncodedChunk) {
  const auto frame = ClientFrame::Of(ChunkMessage());
  const std::string encoded = frame.EncodeHeader() + frame.chunk_data.rope().ToString();
  v1::ClientMessage parsed;
  ASSERT_TRUE(parsed.ParseFromString(encoded));
  EXPECT_EQ(parsed.SerializeAsString(), ChunkMessage().SerializeAsString());
  EXPECT_EQ(frame.EncodedSize(), encoded.size());
}

TEST(Frame, ParsesProtobufsChunkInPlaceWhereverItIsCut) {
  const std::string encoded = ChunkMessage().SerializeAsString();
  const Bytes bytes = AsBytes(encoded);
  for (size_t cut = 0; cut <= bytes.size(); ++cut) {
    auto frame = ClientFrame::ParseChunk({{bytes.first(cut), bytes.subspan(cut)}});
    ASSERT_TRUE(frame.has_value()) << cut;
    EXPECT_EQ(frame->chunk_data.pieces.front().data(), &bytes[encoded.find('x')]);
    frame->message.mutable_chunk()->set_data(frame->chunk_data.rope().ToString());
    EXPECT_EQ(frame->message.SerializeAsString(), encoded);
  }
}

TEST(Frame, LeavesEveryOtherMessageToProtobuf) {
  v1::ClientMessage goodbye;
  goodbye.mutable_goodbye();
  const std::string chunk = ChunkMessage().SerializeAsString();
  for (const std::string& encoded : {std::string(), goodbye.SerializeAsString(), chunk + chunk,
                                     chunk.substr(0, chunk.size() - 1)}) {
    EXPECT_FALSE(ClientFrame::ParseChunk(SharedBytes::Of(encoded)).has_value());
  }
}

TEST(Sender, SharedChecksumsAreRightFromAnyOffset) {
  Random random(1);
  std::vector<TensorValues> tensors;
  for (size_t i = 0; i < 40; ++i) {
    const size_t size = i == 30 ? 300'000 : i;
    const DType dtype = i % 3 == 0 ? DType::kF32 : DType::kF16;
    tensors.push_back({{dtype, {size}}, RandomMatrix(dtype, 1, size, random).front()});
  }
  const SealedModel model = MakeModel(tensors);
  std::string whole;
  for (size_t i = 0; i < tensors.size(); ++i) whole += AsText(model->tensor(i));

  const auto checksums = std::make_shared<ChunkChecksums>(model->schema());
  for (size_t i = 0; i < 8; ++i) {
    const size_t offset = std::array<size_t, 4>{5, 0, kChunkBytes, kChunkBytes + 5}[i / 2];
    v1::Fetch fetch;
    fetch.set_large_chunks(i % 2 == 1);
    fetch.set_offset(offset);
    std::string sent;
    for (Sender sender = *Sender::For(fetch, model, checksums); !sender.done();) {
      v1::Chunk chunk;
      const std::string data = sender.Next(chunk).rope().ToString();
      EXPECT_EQ(chunk.checksum(), Checksum(AsBytes(data), offset + sent.size()));
      sent += data;
    }
    EXPECT_TRUE(sent == whole.substr(offset)) << offset;
  }
}

}  // namespace
}  // namespace fedagg::native
