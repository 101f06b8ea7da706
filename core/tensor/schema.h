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

// numpy.savez calls its unnamed arrays arr_0, arr_1, ... This gives "3" for "arr_3".
std::string_view WithoutNumpyPrefix(std::string_view name);

// A safetensors file from another program keeps no order, so only names identify its tensors.
enum class TensorOrder { kKnown, kUnknown };

struct Extent {
  size_t offset;
  size_t size;
};

// All the values of one dtype, which lie together in a model's memory. Complex tensors lie among
// the floats of their components.
struct Segment {
  DType dtype;
  size_t offset;
  size_t columns;
};

// A model's ordered names, dtypes and shapes, and where each tensor lies in its memory. Tensors
// are grouped by dtype, so kernels see a few long arrays however many tensors there are.
class Schema {
 public:
  // Needs distinct names, and sizes within the limits above.
  static Result<std::shared_ptr<const Schema>> Make(std::vector<TensorSpec> tensors,
                                                    TensorOrder order = TensorOrder::kKnown);

  // False if a tensor's position here says nothing of its position in a client's model.
  bool ordered() const { return ordered_; }
  // False if the tensors are only numbered: 0, 1, ...
  bool named() const { return named_; }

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
  bool ordered_ = true;
  bool named_ = false;
};

}  // namespace fedagg
