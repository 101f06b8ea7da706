#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/tensor/dtype.h"

namespace fedagg {

inline constexpr size_t kMaxTensors = 65536;
inline constexpr size_t kMaxRank = 32;
inline constexpr uint64_t kMaxModelBytes = uint64_t{1} << 40;

// A tensor's dimensions. The list is empty for a scalar, which has one element.
using Shape = std::vector<uint64_t>;

struct TensorType {
  DType dtype;
  Shape shape;

  bool operator==(const TensorType&) const = default;

  // Fails if the tensor exceeds kMaxRank or kMaxModelBytes, so an untrusted shape cannot cause an
  // overflow.
  Result<size_t> ByteSize() const;

  // Returns text such as "float32 (2, 3)".
  std::string ToString() const;
};

// Formats a shape as Python formats a tuple: "()", "(3,)" or "(2, 3)".
std::string FormatShape(const Shape& shape);

struct TensorSpec {
  std::string name;
  TensorType type;

  bool operator==(const TensorSpec&) const = default;
};

// numpy.savez calls its unnamed arrays arr_0, arr_1, and so on. This returns "3" for "arr_3", and
// any other name unchanged.
std::string_view WithoutNumpyPrefix(std::string_view name);

// A safetensors file from another program does not record the order of its tensors, so only their
// names identify them.
enum class TensorOrder { kKnown, kUnknown };

// The position of one tensor in a model's memory, in bytes.
struct Extent {
  size_t offset;
  size_t size;
};

// All the values of one dtype, which are contiguous in a model's memory. A complex tensor is in the
// segment of its components' float dtype. `offset` is in bytes, and `columns` is the number of
// values.
struct Segment {
  DType dtype;
  size_t offset;
  size_t columns;
};

// The names, dtypes and shapes of a model's tensors, in order, and each tensor's position in
// memory. In memory the tensors are grouped by dtype, so kernels see a few long arrays even if
// there are many tensors.
class Schema {
 public:
  // Fails unless the names are distinct and the sizes are within the limits above.
  static Result<std::shared_ptr<const Schema>> Make(std::vector<TensorSpec> tensors,
                                                    TensorOrder order = TensorOrder::kKnown);

  // False if a tensor's position in this schema may differ from its position in a client's model.
  bool ordered() const { return ordered_; }
  // False if the tensors have only numbers as names: 0, 1, and so on.
  bool named() const { return named_; }

  std::span<const TensorSpec> tensors() const { return tensors_; }
  Extent extent(size_t tensor) const { return extents_[tensor]; }
  std::span<const Segment> segments() const { return segments_; }
  size_t byte_size() const { return byte_size_; }

  // Succeeds if `sent` has exactly these dtypes and shapes, in this order.
  Status Match(std::span<const TensorType> sent) const;

  // Returns a tensor's name for messages, such as "tensor 3" or "tensor 3 (fc.bias)".
  std::string Label(size_t tensor) const;

 private:
  std::vector<TensorSpec> tensors_;
  std::vector<Extent> extents_;
  std::vector<Segment> segments_;
  size_t byte_size_ = 0;
  bool ordered_ = true;
  bool named_ = false;
};

// The dtype in which kernels see a tensor. For a complex tensor it is the dtype of the two parts.
inline DType ComponentAt(const Schema& schema, size_t tensor) {
  return ComponentOf(schema.tensors()[tensor].type.dtype);
}

}  // namespace fedagg
