#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "core/base/buffer.h"

namespace fedagg {

// How a step, which is the difference between two models, is stored. docs/protocol.md has the
// formats.
enum class Codec { kNone, kBf16, kInt8, kInt4 };

inline constexpr auto kCodecNames =
    std::to_array<std::string_view>({"none", "bf16", "int8", "int4"});

inline std::string_view NameOf(Codec codec) { return kCodecNames.at(static_cast<size_t>(codec)); }

// A codec stores a step in blocks, each of which can be decoded alone.
struct BlockSize {
  size_t values;
  size_t bytes;

  // The last block is padded with zeros.
  constexpr size_t BytesFor(size_t count) const { return CeilDiv(count, values) * bytes; }
};

// A block of integers starts with its scale, which is a bfloat16.
inline constexpr size_t kScaleBytes = 2;

// `codec` must not be kNone.
constexpr BlockSize BlockSizeOf(Codec codec) {
  if (codec == Codec::kBf16) return {32, 64};
  if (codec == Codec::kInt8) return {256, kScaleBytes + 256};
  return {64, kScaleBytes + 32};
}

// kNearest gives the smallest error. kUnbiased rounds int4 up or down at random, so that the errors
// of many steps cancel. The finer codecs always round to nearest.
enum class Rounding { kNearest, kUnbiased };

}  // namespace fedagg
