#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "core/base/clock.h"
#include "cuda/device.h"
#include "cuda/nccl_api.h"

namespace fedagg::cuda {

// One NCCL communicator for each device. The communicators are nonblocking, because NCCL cannot
// safely abort blocking ones. Starting, each sum, and closing each fail after `timeout`.
class Communicators {
 public:
  // The devices must be different GPUs, and must outlive the result. NCCL may connect the GPUs only
  // at the first sum, so success does not prove that they can reach each other.
  static Result<std::unique_ptr<Communicators>> Start(Devices& devices, Duration timeout);

  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;

  // After a failure, this aborts NCCL's work, which unblocks the streams that wait for that work.
  ~Communicators();

  // Replaces `totals` in each device's first slot with the sum over all devices, and waits for the
  // result. After a failure the totals are lost, and this object may only be destroyed.
  Status SumTotals(size_t entries);

 private:
  Communicators(const NcclApi& nccl, Devices& devices, Duration timeout);

  // Calls `call` for each rank. Then waits until NCCL has finished the calls or, for a collective,
  // has queued them. `doing` completes the message "NCCL failed while ...".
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
  std::vector<ncclComm*> comms_;  // Null for a rank that failed to start.
  bool healthy_ = false;          // True if the last operation succeeded.
};

}  // namespace fedagg::cuda
