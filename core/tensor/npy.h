#pragma once

#include <span>
#include <string>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/schema.h"

namespace fedagg {

inline constexpr size_t kMaxNpyHeaderBytes = 4096;

// One array in NumPy's .npy format, parsed but not copied.
struct NpyArray {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
  Rope data;  // Exactly as long as `type` requires.

  // Reads format versions 1 to 3.
  static Result<NpyArray> Parse(Rope file);

  // Writes the values little-endian and in C order. `out` has data.size() bytes.
  Status CopyTo(std::span<std::byte> out) const;
};

// The most bytes that can come before an array's values.
inline constexpr size_t kMaxNpyPrefixBytes = 12 + kMaxNpyHeaderBytes;

// The type of the array in a file of `file_size` bytes, which must be the size that it requires.
// `start` is the whole file, or at least its first kMaxNpyPrefixBytes.
Result<TensorType> ReadNpyType(Bytes start, uint64_t file_size);

// Fails for a dtype of under 8 bits, which NumPy cannot pack.
Status CheckNpyHolds(const TensorType& type);

// What comes before the values in the .npy file of a little-endian, C-order array.
std::string NpyHeader(const TensorType& type);

}  // namespace fedagg
