#include "core/aggregate/privacy/gaussian_noise.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/aggregate/privacy/noise_kernel.h"
#include "core/crypto/cipher.h"

namespace fedagg {

// The noise is made in whole groups, so a column's noise does not depend on how calls divide them.
void GaussianNoise::AddTo(uint64_t first, std::span<double> values) const {
  constexpr size_t kGroup = 1024;
  constexpr int kGridBits = 20;
  const double grid = std::ldexp(1.0, std::ilogb(deviation_) - kGridBits);
  std::array<uint64_t, kGroup> bits;
  std::array<double, kGroup> normal;
  crypto::KeyStream stream(key_, first / kGroup * (sizeof(bits) / crypto::KeyStream::kBlockBytes));
  for (size_t skipped = first % kGroup; !values.empty(); skipped = 0) {
    stream.Next(std::as_writable_bytes(std::span(bits)));
    cpu::ToNormal(bits, normal);
    const size_t count = std::min(values.size(), kGroup - skipped);
    cpu::AddNoiseOnGrid(&normal[skipped], deviation_, grid, values.first(count));
    values = values.subspan(count);
  }
}

}  // namespace fedagg
