#pragma once

#include <memory>
#include <string>

#include "core/base/clock.h"
#include "cuda/communicators.h"
#include "cuda/device.h"

namespace fedagg::cuda {

// Adds up an array of doubles from each device. NCCL does it where it can. The host does, in the
// order of the devices, if NCCL is absent or has failed, or if two shares are on one card.
class AllReduce {
 public:
  // NCCL has failed if starting or a sum takes longer than `patience`. The constructor tries one
  // sum, which overwrites the totals of each device's first lane.
  explicit AllReduce(Devices& devices, Duration timeout = std::chrono::seconds(30));

  // Who adds, and why if it is the host. Empty for a single device.
  const std::string& description() const { return description_; }

  // Sums the totals of each device's first lane, after the work that is queued there. The result
  // is valid until that lane is used again. If NCCL fails, so does this call, and the host adds
  // from the next call on.
  Result<std::span<const double>> SumTotals(size_t entries);

 private:
  Status Connect(Duration timeout);
  Status TrySum();
  void FallBackToHost(const Error& cause);

  Devices& devices_;
  std::unique_ptr<Communicators> communicators_;  // Null if the host adds.
  std::string description_;
};

}  // namespace fedagg::cuda
