#include "proto/native/transfer.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/base/large_copy.h"

namespace fedagg::native {
namespace {

// A chunk that spans many small tensors is cheaper to copy than to send piece by piece.
constexpr size_t kMaxPiecesPerChunk = 16;

}  // namespace

uint64_t WireSize(const Schema& schema) {
  uint64_t size = 0;
  for (const Segment& segment : schema.segments()) size += segment.columns * SizeOf(segment.dtype);
  return size;
}

Cursor::Step Cursor::Advance(uint64_t max_bytes) {
  FEDAGG_CHECK(left() > 0);
  for (; within_ == schema_->extent(tensor_).size; within_ = 0) ++tensor_;
  const Step step{tensor_, within_, std::min(max_bytes, schema_->extent(tensor_).size - within_)};
  within_ += step.size;
  offset_ += step.size;
  return step;
}

std::vector<Bytes> Cursor::Read(const Model& model, uint64_t size) {
  std::vector<Bytes> pieces;
  for (const uint64_t end = offset_ + size; offset_ < end;) {
    const Step step = Advance(end - offset_);
    pieces.push_back(model.tensor(step.tensor).subspan(step.offset, step.size));
  }
  return pieces;
}

uint64_t ChunkChecksums::Of(uint64_t offset, Rope data) {
  const bool is_large = data.size() > kChunkBytes;
  const size_t step = is_large ? kLargeChunkBytes : kChunkBytes;
  if (offset % step != 0) return Checksum(data, offset);
  std::atomic<uint64_t>& known = (is_large ? of_large_ : of_small_)[offset / step];
  if (known == 0) known = Checksum(data, offset);
  return known;
}

Result<Sender> Sender::For(const v1::Fetch& fetch, std::shared_ptr<const Model> model,
                           std::shared_ptr<ChunkChecksums> checksums) {
  Sender sender(fetch, std::move(model));
  sender.checksums_ = std::move(checksums);
  Cursor& cursor = sender.cursor_;
  if (fetch.offset() > cursor.left()) {
    return Fail("a fetch starts at byte {} of {}", fetch.offset(), cursor.left());
  }
  while (cursor.offset() < fetch.offset()) cursor.Advance(fetch.offset() - cursor.offset());
  return sender;
}

SharedBytes Sender::Next(v1::Chunk& chunk) {
  const uint64_t offset = cursor_.offset();
  const size_t size = std::min(chunk_bytes_, cursor_.left());
  SharedBytes data{cursor_.Read(*model_, size), model_};
  if (data.pieces.size() > kMaxPiecesPerChunk) data = SharedBytes::Of(data.rope().ToString());
  chunk.set_task(task_);
  chunk.set_offset(offset);
  chunk.set_checksum(checksums_ != nullptr ? checksums_->Of(offset, data.rope())
                                           : Checksum(data.rope(), offset));
  return data;
}

Receiver::Receiver(const std::shared_ptr<Model>& model)
    : Receiver(model->shared_schema(), [model](size_t tensor, size_t offset, Rope bytes) {
        CopyPart(bytes, model->tensor(tensor).subspan(offset, bytes.size()), model->bytes().size());
      }) {}

Status Receiver::Take(const v1::Chunk& chunk, Rope data) {
  if (chunk.offset() != received()) {
    return Fail("a chunk starts at byte {}, not at {}", chunk.offset(), received());
  }
  if (const size_t max_bytes = std::min(kMaxChunkBytes, cursor_.left());
      data.empty() || data.size() > max_bytes) {
    return Fail("a chunk has {} bytes, not from 1 to {}", data.size(), max_bytes);
  }
  if (Checksum(data, chunk.offset()) != chunk.checksum()) {
    return Fail("the chunk at byte {} does not match its checksum", chunk.offset());
  }
  while (!data.empty()) {
    const Cursor::Step step = cursor_.Advance(data.size());
    write_(step.tensor, step.offset, data.Take(step.size));
  }
  return {};
}

}  // namespace fedagg::native
