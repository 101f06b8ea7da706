#pragma once

#include <span>
#include <string>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/schema.h"

namespace fedagg {

inline constexpr size_t kMaxNpyHeaderBytes = 4096;

// One array in NumPy's .npy format. It points to the file's bytes, and does not copy them.
struct NpyArray {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
  Rope data;  // Has exactly the size that `type` requires.

  // Reads format versions 1 to 3.
  static Result<NpyArray> Parse(Rope file);

  // Reads only the start of a file, as ReadNpyType does, and leaves `data` empty.
  static Result<NpyArray> ParseHeader(Bytes start, uint64_t file_size);

  // Writes the values little-endian and in C order. `out` must have data.size() bytes.
  Status CopyTo(std::span<std::byte> out) const;
};

// The most bytes that can come before an array's values.
inline constexpr size_t kMaxNpyPrefixBytes = 12 + kMaxNpyHeaderBytes;

// Returns the type of the array in a file of `file_size` bytes, and fails if that size is wrong for
// the type. `start` must be the whole file, or at least its first kMaxNpyPrefixBytes.
Result<TensorType> ReadNpyType(Bytes start, uint64_t file_size);

// Fails for a dtype of fewer than 8 bits, because NumPy cannot store it packed.
Status CheckNpyHolds(const TensorType& type);

// Returns the bytes before the values in the .npy file of a little-endian, C-order array.
std::string NpyHeader(const TensorType& type);

}  // namespace fedagg
