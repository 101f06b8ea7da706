#include "core/secure/graph.h"

#include <algorithm>

namespace fedagg::secure {

Graph::Graph(uint32_t size) : size_(size), degree_(size - 1), threshold_(2 * size / 3 + 1) {
  if (size <= 100) return;
  degree_ = size <= 1000 ? 72 : 86;
  threshold_ = size <= 1000 ? 24 : 29;
}

std::vector<Member> Graph::NeighboursOf(Member member) const {
  std::vector<Member> neighbours;
  for (uint32_t i = 0; i < degree_; ++i) {
    const uint32_t distance = i / 2 + 1;
    neighbours.push_back((i % 2 == 0 ? member + distance : member + size_ - distance) % size_);
  }
  std::ranges::sort(neighbours);
  return neighbours;
}

}  // namespace fedagg::secure
