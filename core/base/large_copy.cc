#include "core/base/large_copy.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstdint>

namespace fedagg {

#ifdef __x86_64__
namespace {

constexpr size_t kMaxCachedBytes = size_t{16} << 20;

// NOLINTBEGIN(portability-simd-intrinsics): SSE2 is part of every x86-64 processor.
void StreamBytes(Bytes bytes, std::byte* out) {
  constexpr size_t kLine = 64;
  constexpr size_t kPrefetchBytes = 2048;
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(out) % kLine, bytes.size());
  std::ranges::copy(bytes.first(head), out);
  size_t done = head;
  for (; done + kLine <= bytes.size(); done += kLine) {
    _mm_prefetch(&bytes[std::min(done + kPrefetchBytes, bytes.size() - 1)], _MM_HINT_T1);
    const auto* const from = reinterpret_cast<const __m128i*>(&bytes[done]);
    auto* const to = reinterpret_cast<__m128i*>(out + done);
    for (size_t i = 0; i < kLine / sizeof(__m128i); ++i) {
      _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
    }
  }
  std::ranges::copy(bytes.subspan(done), out + done);
}

}  // namespace

void CopyPart(Rope bytes, std::span<std::byte> out, size_t whole_size) {
  if (whole_size <= kMaxCachedBytes) return bytes.CopyTo(out);
  while (!bytes.empty()) {
    std::byte* const to = out.last(bytes.size()).data();
    StreamBytes(bytes.TakePiece(), to);
  }
  _mm_sfence();  // Unlike other stores, these are not ordered by a later unlock.
}
// NOLINTEND(portability-simd-intrinsics)
#else
void CopyPart(Rope bytes, std::span<std::byte> out, size_t /*whole_size*/) { bytes.CopyTo(out); }
#endif

}  // namespace fedagg
