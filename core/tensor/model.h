#pragma once

#include <memory>
#include <span>
#include <utility>

#include "core/base/buffer.h"
#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/schema.h"

namespace fedagg {

// A global model may hold infinities, for example in an attention mask. Kernels must never be given
// an infinity.
enum class Infinities { kRefused, kAllowed };

// The values of a schema's tensors, little-endian and in C order, in one block of memory. This
// class holds both global models and clients' updates.
class Model {
 public:
  // The values are unspecified until they are written.
  static Result<Model> Allocate(std::shared_ptr<const Schema> schema);

  // Like Allocate, but stores the values in a nameless file in `folder`. Read and write the values
  // only through a view, and evict them afterwards.
  static Result<Model> Spilled(std::shared_ptr<const Schema> schema,
                               const std::filesystem::path& folder);

  Result<Model> Copy() const;

  // See the methods of the same names in Buffer. A view shares all or part of the values, and must
  // not outlive this model.
  bool is_addressable() const { return buffer_.is_addressable(); }
  Result<Model> View() const;
  Result<Buffer> View(Bytes part) const { return buffer_.View(part); }

  // The bytes of all tensors, including any padding between them.
  Bytes bytes() const { return buffer_.bytes(); }
  const Buffer& buffer() const { return buffer_; }

  // Frees the memory of all or part of a spilled model's values. It does nothing to a model that is
  // not spilled.
  void Evict() const { buffer_.Evict(buffer_.bytes()); }
  void Evict(Bytes part) const { buffer_.Evict(part); }

  const Schema& schema() const { return *schema_; }
  const std::shared_ptr<const Schema>& shared_schema() const { return schema_; }

  Bytes tensor(size_t index) const;
  std::span<std::byte> tensor(size_t index);

  // T must be the C++ type of the tensor's dtype. For a 16-bit float, use uint16_t.
  template <typename T>
  std::span<const T> values(size_t index) const {
    FEDAGG_CHECK(sizeof(T) == SizeOf(schema_->tensors()[index].type.dtype));
    return {reinterpret_cast<const T*>(tensor(index).data()), tensor(index).size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> values(size_t index) {
    const std::span<const T> constant = std::as_const(*this).values<T>(index);
    return {const_cast<T*>(constant.data()), constant.size()};
  }

  const std::byte* data(const Segment& segment) const { return &buffer_.bytes()[segment.offset]; }
  std::byte* data(const Segment& segment) { return &buffer_.bytes()[segment.offset]; }

  // Succeeds if every float is finite (or an allowed infinity) and every bool is 0 or 1. Otherwise
  // the error names the first bad element.
  Status CheckValues(Infinities infinities = Infinities::kRefused) const;

 private:
  Model(std::shared_ptr<const Schema> schema, Buffer buffer)
      : schema_(std::move(schema)), buffer_(std::move(buffer)) {}

  std::shared_ptr<const Schema> schema_;
  Buffer buffer_;
};

// A complete model that has passed CheckValues and no longer changes. Any thread may read it.
using SealedModel = std::shared_ptr<const Model>;

// Checks the values, and makes the model read-only. After an error, `model` is released.
Result<SealedModel> Seal(std::shared_ptr<Model> model,
                         Infinities infinities = Infinities::kRefused);
Result<SealedModel> Seal(Model model, Infinities infinities = Infinities::kRefused);

}  // namespace fedagg
