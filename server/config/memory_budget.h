#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include "core/system/memory_limit.h"

namespace fedagg {

// How the server shares its memory among the places that hold updates. docs/long-runs.md has the
// table.
struct MemoryBudget {
  static constexpr size_t kMin = size_t{16} << 20;
  // The budget that each client needs before its gRPC stream gets a large flow-control window.
  static constexpr size_t kBytesPerWideWindow = size_t{16} << 20;
  static constexpr size_t kMaxNetworkBytes = size_t{32} << 20;

  // Returns the default budget. It also covers the models, the sum and the optimiser's state, which
  // a budget from the user does not. A quarter of the limit is left for the program and the system.
  static MemoryBudget Following(const MemoryLimit& limit) {
    return {std::max(limit.usable_bytes / 4 * 3, kMin), limit};
  }

  // Returns the bytes that are left for complete updates, in a round of `cohort` clients.
  // `other_bytes` is everything that the server holds besides updates.
  size_t bytes_for_updates(size_t other_bytes, size_t update_bytes, size_t cohort) const {
    if (!limit) return total / 2;
    const size_t streams = std::min(cohort * kBytesPerWideWindow / 2, total / 4);
    const size_t messages = std::min(cohort * update_bytes, flower_messages());
    return total - std::min(total, other_bytes + messages + network() + streams);
  }
  size_t flower_messages() const { return total / 4; }
  size_t paging_window() const { return total / 8; }
  size_t network() const { return std::min(total / 8, kMaxNetworkBytes); }

  // Every run holds the global model, the next model and some updates. So a model that is larger
  // than this cannot work.
  size_t max_model_bytes() const {
    return limit ? limit->bytes / 5 * 2 : std::numeric_limits<size_t>::max();
  }

  size_t total;
  // The limit that a default budget comes from. Nothing if the user gave the total.
  std::optional<MemoryLimit> limit;
};

}  // namespace fedagg
