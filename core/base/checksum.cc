#include "core/base/checksum.h"

#include "core/base/xxh3.h"

namespace fedagg {
namespace {

const Xxh3& FastestXxh3() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return kXxh3ForAvx2;
#endif
  return kXxh3;
}

}  // namespace

uint64_t Checksum(Bytes bytes, uint64_t seed) {
  return FastestXxh3().hash(bytes.data(), bytes.size(), seed);
}

uint64_t Checksum(Rope bytes, uint64_t seed) {
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, seed);
  while (!bytes.empty()) {
    const Bytes piece = bytes.TakePiece();
    FastestXxh3().update(&state, piece.data(), piece.size());
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace fedagg
