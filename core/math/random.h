#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace fedagg {

// SplitMix64. Unlike the standard distributions it gives the same numbers with every compiler,
// which is what a user's seed promises. Not for secrets.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  // From 0 to bound - 1. The bias is below bound / 2^64.
  uint64_t Below(uint64_t bound) { return Next() % bound; }

  // In [low, high).
  double Uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(Next() >> 11) * 0x1p-53;
  }

  void Shuffle(std::span<size_t> order) {
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[Below(i)]);
  }

  // An unrelated sequence for each label. This one does not advance.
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
