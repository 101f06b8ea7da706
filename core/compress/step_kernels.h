#pragma once

#include <cstddef>
#include <cstdint>

#include "core/compress/codec.h"
#include "core/tensor/dtype.h"

// The arithmetic of the codecs. Every instruction set gives the same bits. No memory needs to be
// aligned.
namespace fedagg::cpu {

// The start of an array of one of the four float dtypes.
struct Floats {
  DType dtype;
  const std::byte* data;
};

// Writes the blocks of `to` minus `from`, for `count` values. `seed` is for Rounding::kUnbiased.
// Returns false if a difference is not finite, or is over 2^126. The blocks are then unspecified.
bool EncodeStep(Codec codec, Rounding rounding, uint32_t seed, Floats from, Floats to, size_t count,
                std::byte* blocks);

// Writes `from` plus the step in `blocks`, for `count` values, in the dtype of `from`. If a scale
// is not finite or a sum overflows, the result is not finite.
void ApplyStep(Codec codec, Floats from, const std::byte* blocks, size_t count, std::byte* out);

}  // namespace fedagg::cpu
