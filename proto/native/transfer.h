#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "core/base/shared_bytes.h"
#include "core/tensor/model.h"
#include "proto/native/federation.pb.h"

// Sends and receives a model's bytes as chunks with checksums. The server and clients both use it.
namespace fedagg::native {

inline constexpr size_t kChunkBytes = size_t{128} << 10;
// For a fast link. A still larger chunk would leave the CPU cache between its checksum and its
// copy.
inline constexpr size_t kLargeChunkBytes = size_t{512} << 10;
inline constexpr size_t kMaxChunkBytes = size_t{1} << 20;  // No larger chunk is accepted.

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

  // Advances by exactly `size` bytes, and returns where those bytes are in `model`.
  std::vector<Bytes> Read(const Model& model, uint64_t size);

 private:
  const Schema* schema_;
  uint64_t size_;
  uint64_t offset_ = 0;
  size_t tensor_ = 0;
  size_t within_ = 0;
};

// Remembers the checksums of one model's chunks, so that they are computed once for all the clients
// that download the model. Thread-safe.
class ChunkChecksums {
 public:
  explicit ChunkChecksums(const Schema& schema)
      : of_small_(CeilDiv(WireSize(schema), kChunkBytes)),
        of_large_(CeilDiv(WireSize(schema), kLargeChunkBytes)) {}

  // `data` is the chunk that a Sender makes at `offset`.
  uint64_t Of(uint64_t offset, Rope data);

 private:
  // Zero means that the checksum is not known.
  std::vector<std::atomic<uint64_t>> of_small_;
  std::vector<std::atomic<uint64_t>> of_large_;
};

// Makes the chunks that answer a Fetch.
class Sender {
 public:
  // Fails if the fetch starts past the end. `checksums` belongs to `model`, or is null.
  static Result<Sender> For(const v1::Fetch& fetch, std::shared_ptr<const Model> model,
                            std::shared_ptr<ChunkChecksums> checksums = nullptr);

  uint64_t sent() const { return cursor_.offset(); }
  bool done() const { return cursor_.left() == 0; }

  // Fills in the next chunk, and returns its data. The data may keep the whole model alive.
  SharedBytes Next(v1::Chunk& chunk);

 private:
  Sender(const v1::Fetch& fetch, std::shared_ptr<const Model> model)
      : task_(fetch.task()),
        chunk_bytes_(fetch.large_chunks() ? kLargeChunkBytes : kChunkBytes),
        model_(std::move(model)),
        cursor_(model_->schema()) {}

  uint64_t task_;
  size_t chunk_bytes_;
  std::shared_ptr<const Model> model_;
  std::shared_ptr<ChunkChecksums> checksums_;
  Cursor cursor_;
};

// Checks the chunks of one model, and writes their bytes.
class Receiver {
 public:
  // Receives the next bytes of a tensor, which start at `offset` within that tensor.
  using Writer = std::function<void(size_t tensor, size_t offset, Rope bytes)>;

  Receiver(std::shared_ptr<const Schema> schema, Writer write)
      : schema_(std::move(schema)), write_(std::move(write)), cursor_(*schema_) {}

  // Writes the bytes to `model` without conversion.
  explicit Receiver(const std::shared_ptr<Model>& model);

  uint64_t received() const { return cursor_.offset(); }
  uint64_t size() const { return cursor_.offset() + cursor_.left(); }
  bool done() const { return cursor_.left() == 0; }

  // Fails for a chunk that is damaged or out of order. That changes nothing, so the chunk can be
  // fetched again.
  Status Take(const v1::Chunk& chunk, Rope data);

 private:
  std::shared_ptr<const Schema> schema_;
  Writer write_;
  Cursor cursor_;
};

}  // namespace fedagg::native
