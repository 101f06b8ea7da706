#pragma once

#include <functional>
#include <memory>

#include "core/tensor/model.h"
#include "proto/native/federation.pb.h"

// Sends and receives a model's bytes as chunks with checksums. The server and clients both use it.
namespace fedagg::native {

// Chunks are small because each stream holds a few at once, and because a chunk should stay in the
// CPU cache between its copy and its checksum.
inline constexpr size_t kChunkBytes = size_t{128} << 10;
inline constexpr size_t kMaxChunkBytes = size_t{1} << 20;

// The total size of the tensors, without the padding that they have in memory.
uint64_t WireSize(const Schema& schema);

// A position in a model's bytes as they are sent.
class Cursor {
 public:
  struct Step {
    size_t tensor;
    size_t offset;  // The offset within the tensor.
    size_t size;
  };

  explicit Cursor(const Schema& schema) : schema_(&schema), size_(WireSize(schema)) {}

  uint64_t offset() const { return offset_; }
  uint64_t left() const { return size_ - offset_; }

  // Advances by `max_bytes`, or to the end of a tensor if that is nearer. The cursor must not
  // be at the end.
  Step Advance(uint64_t max_bytes);

 private:
  const Schema* schema_;
  uint64_t size_;
  uint64_t offset_ = 0;
  size_t tensor_ = 0;
  size_t within_ = 0;
};

// Makes the chunks that answer a Fetch.
class Sender {
 public:
  // Fails if the fetch starts past the end.
  static Result<Sender> For(const v1::Fetch& fetch, std::shared_ptr<const Model> model);

  uint64_t sent() const { return cursor_.offset(); }
  bool done() const { return cursor_.left() == 0; }
  void Next(v1::Chunk& chunk);

 private:
  Sender(uint64_t task, std::shared_ptr<const Model> model)
      : task_(task), model_(std::move(model)), cursor_(model_->schema()) {}

  uint64_t task_;
  std::shared_ptr<const Model> model_;
  Cursor cursor_;
};

// Checks the chunks of one model, and writes their bytes.
class Receiver {
 public:
  // Receives the next bytes of a tensor, which start at `offset` within that tensor.
  using Writer = std::function<void(size_t tensor, size_t offset, Bytes bytes)>;

  Receiver(std::shared_ptr<const Schema> schema, Writer write)
      : schema_(std::move(schema)), write_(std::move(write)), cursor_(*schema_) {}

  // Writes the bytes to `model` without conversion.
  explicit Receiver(const std::shared_ptr<Model>& model);

  uint64_t received() const { return cursor_.offset(); }
  uint64_t size() const { return cursor_.offset() + cursor_.left(); }
  bool done() const { return cursor_.left() == 0; }

  // Fails for a chunk that is damaged or out of order. That changes nothing, so the chunk can be
  // fetched again.
  Status Take(const v1::Chunk& chunk);

 private:
  std::shared_ptr<const Schema> schema_;
  Writer write_;
  Cursor cursor_;
};

}  // namespace fedagg::native
