#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "core/base/clock.h"
#include "cuda/device.h"
#include "cuda/nccl_api.h"

namespace fedagg::cuda {

// One NCCL communicator for each device. They are nonblocking, because NCCL can only abort that
// kind safely. Starting, each sum and closing are each given up after `patience`.
class Communicators {
 public:
  // The devices must be different cards, and must outlive the result. NCCL may leave connecting
  // the cards to the first sum, so success does not yet show that they can reach each other.
  static Result<std::unique_ptr<Communicators>> Start(Devices& devices, Duration timeout);

  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;

  // After a failure this aborts NCCL's work, which releases the streams that wait behind it.
  ~Communicators();

  // Replaces the totals of each device's first lane with their sum over the devices, and waits for
  // it. After a failure the totals are lost, and this object may only be destroyed.
  Status SumTotals(size_t entries);

 private:
  Communicators(const NcclApi& nccl, Devices& devices, Duration timeout);

  // Makes `call` for each rank, and waits until NCCL has finished the calls or, for a collective,
  // has queued them. `doing` completes "NCCL failed while ...".
  Status CallEachRank(const std::function<Status(size_t rank)>& call, std::string_view doing,
                      TimePoint deadline);
  Status WaitUntil(const std::function<Result<bool>()>& is_done, std::string_view doing,
                   TimePoint deadline) const;
  Result<bool> AreAllReady(std::string_view doing) const;
  Result<bool> AreAllStreamsIdle() const;
  Status Check(int result, std::string_view doing) const;

  NcclApi nccl_;
  Devices& devices_;
  Duration timeout_;
  std::vector<ncclComm*> comms_;  // A rank that failed to start has null.
  bool healthy_ = false;          // True if the last operation succeeded.
};

}  // namespace fedagg::cuda
