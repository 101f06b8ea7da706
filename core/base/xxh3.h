#pragma once

// This gives each source file its own copy of xxHash, for the instruction set of that file.
#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048  // The data is often not in the cache.
// xxHash prefetches past the end of its state. That is harmless, but GCC warns about it on Arm.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#include <xxhash.h>
#pragma GCC diagnostic pop

namespace fedagg {

// The functions of XXH3 that read the data.
struct Xxh3 {
  decltype(&XXH3_64bits_withSeed) hash;
  decltype(&XXH3_64bits_update) update;
};

// A constant is private to its source file, so this is the including file's own copy.
constexpr Xxh3 kXxh3 = {XXH3_64bits_withSeed, XXH3_64bits_update};

// The copy that is compiled with AVX2 on x86.
extern const Xxh3 kXxh3ForAvx2;

}  // namespace fedagg
