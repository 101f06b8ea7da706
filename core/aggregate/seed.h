#pragma once

#include <cstdint>
#include <optional>
#include <random>

#include "core/math/random.h"

namespace fedagg {

// Returns a generator with the user's seed. Without a seed, clients cannot predict its numbers.
inline Random SeededOrUnpredictable(std::optional<uint64_t> seed) {
  if (seed) return Random(*seed);
  std::random_device device;
  return Random(uint64_t{device()} << 32 | device());
}

}  // namespace fedagg
