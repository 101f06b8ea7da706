#pragma once

#include <string>
#include <vector>

#include "core/base/clock.h"
#include "cuda/device.h"
#include "cuda/nccl_api.h"

namespace fedagg::cuda {

// Adds up an array of doubles from each device. NCCL does it where it can. The host does, in the
// order of the devices, if NCCL is absent or has failed, or if two shares are on one card.
class AllReduce {
 public:
  // NCCL has failed if a sum takes longer than `patience`.
  explicit AllReduce(Devices& devices, Duration patience = std::chrono::seconds(30));
  AllReduce(const AllReduce&) = delete;
  AllReduce& operator=(const AllReduce&) = delete;
  ~AllReduce();

  // Who adds, and why if it is the host. Empty for a single device.
  const std::string& description() const { return description_; }

  // Sums the totals of each device's first lane, after the work that is queued there. The result
  // is valid until that lane is used again.
  Result<std::span<const double>> SumTotals(size_t entries);

 private:
  Status Connect();
  Status SumOnDevices(size_t entries);
  Status QueueAllReduce(size_t entries);
  Result<bool> AreAllIdle() const;
  Status Check(int result, std::string_view doing) const;

  Devices& devices_;
  Duration patience_;
  NcclApi nccl_{};
  std::vector<ncclComm*> comms_;  // One per device, or none.
  std::string description_;
};

}  // namespace fedagg::cuda
