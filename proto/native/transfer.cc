#include "proto/native/transfer.h"

#include <algorithm>

#include "core/base/checksum.h"

namespace fedagg::native {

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

Result<Sender> Sender::For(const v1::Fetch& fetch, std::shared_ptr<const Model> model) {
  Sender sender(fetch.task(), std::move(model));
  Cursor& cursor = sender.cursor_;
  if (fetch.offset() > cursor.left()) {
    return Fail("a fetch starts at byte {} of {}", fetch.offset(), cursor.left());
  }
  while (cursor.offset() < fetch.offset()) cursor.Advance(fetch.offset() - cursor.offset());
  return sender;
}

void Sender::Next(v1::Chunk& chunk) {
  chunk.set_task(task_);
  chunk.set_offset(cursor_.offset());
  const size_t size = std::min(kChunkBytes, cursor_.left());
  std::string& data = *chunk.mutable_data();
  data.clear();
  data.reserve(size);
  while (data.size() < size) {
    const Cursor::Step step = cursor_.Advance(size - data.size());
    data += AsText(model_->tensor(step.tensor).subspan(step.offset, step.size));
  }
  chunk.set_checksum(Checksum(AsBytes(data), chunk.offset()));
}

Receiver::Receiver(const std::shared_ptr<Model>& model)
    : Receiver(model->shared_schema(), [model](size_t tensor, size_t offset, Bytes bytes) {
        std::ranges::copy(bytes, model->tensor(tensor).subspan(offset).begin());
      }) {}

Status Receiver::Take(const v1::Chunk& chunk) {
  Bytes data = AsBytes(chunk.data());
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
    write_(step.tensor, step.offset, data.first(step.size));
    data = data.subspan(step.size);
  }
  return {};
}

}  // namespace fedagg::native
