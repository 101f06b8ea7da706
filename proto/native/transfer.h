#pragma once

#include <functional>
#include <memory>

#include "core/tensor/model.h"
#include "proto/native/federation.pb.h"

// A model's bytes as checksummed chunks, in either direction.
namespace fedagg::native {

// Each stream holds a few at once, and each should stay in cache from its copy to its checksum.
inline constexpr size_t kChunkBytes = size_t{128} << 10;
inline constexpr size_t kMaxChunkBytes = size_t{1} << 20;

// The bytes of all the tensors, without the padding that they have in memory.
uint64_t WireSize(const Schema& schema);

// A place in those bytes.
class Cursor {
 public:
  struct Step {
    size_t tensor;
    size_t offset;  // Within it.
    size_t size;
  };

  explicit Cursor(const Schema& schema) : schema_(&schema), size_(WireSize(schema)) {}

  uint64_t offset() const { return offset_; }
  uint64_t left() const { return size_ - offset_; }

  // Moves on by `most` bytes, or to the end of a tensor if that is nearer. Some must be left.
  Step Advance(uint64_t most);

 private:
  const Schema* schema_;
  uint64_t size_;
  uint64_t offset_ = 0;
  size_t tensor_ = 0;
  size_t within_ = 0;
};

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

class Receiver {
 public:
  // Takes the next bytes of a tensor, which start at `offset` within it.
  using Writer = std::function<void(size_t tensor, size_t offset, Bytes bytes)>;

  Receiver(std::shared_ptr<const Schema> schema, Writer write)
      : schema_(std::move(schema)), write_(std::move(write)), cursor_(*schema_) {}

  // Writes the bytes to `model` as they are.
  explicit Receiver(const std::shared_ptr<Model>& model);

  uint64_t received() const { return cursor_.offset(); }
  uint64_t size() const { return cursor_.offset() + cursor_.left(); }
  bool done() const { return cursor_.left() == 0; }

  // A chunk that is damaged or out of place changes nothing, so it can be fetched again.
  Status Take(const v1::Chunk& chunk);

 private:
  std::shared_ptr<const Schema> schema_;
  Writer write_;
  Cursor cursor_;
};

}  // namespace fedagg::native
