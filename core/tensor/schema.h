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

// Empty for a tensor of one element and no dimensions.
using Shape = std::vector<uint64_t>;

struct TensorType {
  DType dtype;
  Shape shape;

  bool operator==(const TensorType&) const = default;

  // Fails past kMaxRank or kMaxModelBytes, so a shape from outside cannot overflow.
  Result<size_t> ByteSize() const;

  // "float32 (2, 3)".
  std::string ToString() const;
};

// "()", "(3,)" or "(2, 3)", as Python writes a tuple.
std::string FormatShape(const Shape& shape);

struct TensorSpec {
  std::string name;
  TensorType type;

  bool operator==(const TensorSpec&) const = default;
};

struct Extent {
  size_t offset;
  size_t size;
};

// All the values of one dtype, which lie together in a model's memory.
struct Segment {
  DType dtype;
  size_t offset;
  size_t columns;
};

// A model's ordered names, dtypes and shapes, and where each tensor lies in its memory. Tensors
// are grouped by dtype, so kernels see a few long arrays however many tensors there are.
class Schema {
 public:
  // Needs at least one tensor, distinct names, and sizes within the limits above.
  static Result<std::shared_ptr<const Schema>> Make(std::vector<TensorSpec> tensors);

  std::span<const TensorSpec> tensors() const { return tensors_; }
  Extent extent(size_t tensor) const { return extents_[tensor]; }
  std::span<const Segment> segments() const { return segments_; }
  size_t byte_size() const { return byte_size_; }

  // Succeeds if `sent` has exactly these dtypes and shapes, in this order.
  Status Match(std::span<const TensorType> sent) const;

  // How messages refer to a tensor: "tensor 3", or "tensor 3 (fc.bias)".
  std::string Label(size_t tensor) const;

 private:
  std::vector<TensorSpec> tensors_;
  std::vector<Extent> extents_;
  std::vector<Segment> segments_;
  size_t byte_size_ = 0;
};

}  // namespace fedagg
