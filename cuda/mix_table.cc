#include "cuda/mix_table.h"

#include <map>

#include "core/base/buffer.h"

namespace fedagg::cuda {

// The table holds DeviceMixes::starts, followed by DeviceMixes::terms.
std::vector<std::byte> EncodeMixes(const Mixing& mixing) {
  std::vector<size_t> starts = {0};
  std::vector<GroupTerm> terms;
  for (size_t first = 0; first < mixing.distinct.size(); first += kGroupMixes) {
    std::map<size_t, GroupTerm> by_row;
    for (unsigned i = 0; i < kGroupMixes && first + i < mixing.distinct.size(); ++i) {
      for (const auto [row, weight] : mixing.distinct[first + i]) {
        GroupTerm& term = by_row[row];
        term.row = static_cast<unsigned>(row);
        term.used |= 1U << i;
        term.weights[i] += weight;
      }
    }
    for (const auto& [row, term] : by_row) terms.push_back(term);
    starts.push_back(terms.size());
  }

  std::vector<std::byte> table;
  for (const std::span<const std::byte> part :
       {std::as_bytes(std::span(starts)), std::as_bytes(std::span(terms))}) {
    table.insert(table.end(), part.begin(), part.end());
  }
  return table;
}

DeviceMixes MixesAt(const std::byte* table, const Mixing& mixing) {
  const size_t count = mixing.distinct.size();
  const auto* const starts = reinterpret_cast<const size_t*>(table);
  return {starts, reinterpret_cast<const GroupTerm*>(starts + CeilDiv(count, kGroupMixes) + 1),
          static_cast<unsigned>(count)};
}

}  // namespace fedagg::cuda
