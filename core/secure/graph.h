#pragma once

#include <vector>

#include "core/secure/messages.h"

namespace fedagg::secure {

inline constexpr uint32_t kMinGroupSize = 2;
inline constexpr uint32_t kMaxGroupSize = 10'000;

// Who shares masks and secrets with whom. It follows from the group's size alone, so that a server
// cannot weaken it. The server puts the members in a random order.
//
// In a group of up to 100, all are neighbours, and recovery takes more than two thirds of them. A
// larger group is a ring. If a twentieth of its members are corrupt and a third drop out, the
// chance of a breach is under 2^-40, and that of a failure is under 2^-20.
class Graph {
 public:
  explicit Graph(uint32_t size);

  // How many shares recover a secret. A member holds one share of its own secrets.
  uint32_t threshold() const { return threshold_; }

  std::vector<Member> NeighboursOf(Member member) const;

 private:
  uint32_t size_;
  uint32_t degree_;
  uint32_t threshold_;
};

}  // namespace fedagg::secure
