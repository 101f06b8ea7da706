#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace fedagg {

// The SplitMix64 generator. Unlike the standard library's distributions, it gives the same numbers
// with every compiler, so a user's seed means the same everywhere. Do not use it for secrets.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  // Returns a number from 0 to bound - 1. The bias is less than bound / 2^64.
  uint64_t Below(uint64_t bound) { return Next() % bound; }

  // Returns a number in [low, high).
  double Uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(Next() >> 11) * 0x1p-53;
  }

  void Shuffle(std::span<size_t> order) {
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[Below(i)]);
  }

  // Returns a generator whose sequence is independent for each label. This generator's own state
  // does not change.
  Random Fork(uint64_t label) const { return Random(Random(*this).Next() ^ Random(label).Next()); }
  Random Fork(std::string_view label) const {
    Random fork = Fork(label.size());
    for (const char letter : label) fork = fork.Fork(static_cast<unsigned char>(letter));
    return fork;
  }

 private:
  uint64_t state_;
};

}  // namespace fedagg
