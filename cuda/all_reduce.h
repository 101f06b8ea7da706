#pragma once

#include <memory>
#include <string>

#include "core/base/clock.h"
#include "cuda/communicators.h"
#include "cuda/device.h"

namespace fedagg::cuda {

// Sums an array of doubles across the devices, through NCCL if possible. The host adds the arrays
// instead, in the order of the devices, if NCCL is absent or has failed, or if two shards are on
// the same GPU.
class AllReduce {
 public:
  // NCCL counts as failed if its start or a sum takes longer than `timeout`. The constructor runs
  // one test sum, which overwrites `totals` in each device's first slot.
  explicit AllReduce(Devices& devices, Duration timeout = std::chrono::seconds(30));

  // Says whether NCCL or the host adds, and for the host also the reason. Empty for a single
  // device.
  const std::string& description() const { return description_; }

  // Sums `totals` of each device's first slot, after the work that is queued on that slot. The
  // result is valid until the slot is used again. If NCCL fails, this call fails, and the host adds
  // in all later calls.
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
