#include "cuda/communicators.h"

#include <thread>

namespace fedagg::cuda {
namespace {

constexpr std::string_view kStarting = "starting";
constexpr std::string_view kAdding = "adding the GPUs' sums";
constexpr std::string_view kClosing = "closing";

}  // namespace

Result<std::unique_ptr<Communicators>> Communicators::Start(Devices& devices, Duration timeout) {
  const NcclApi nccl = FEDAGG_TRY(LoadNccl());
  std::unique_ptr<Communicators> self(new Communicators(nccl, devices, timeout));
  NcclApi::UniqueId id{};
  FEDAGG_TRY(self->Check(nccl.get_unique_id(&id), kStarting));
  NcclApi::Config config{.blocking = 0};
  const auto start = [&](size_t rank) -> Status {
    FEDAGG_TRY(devices[rank].Select());
    return self->Check(
        nccl.comm_init_rank_config(&self->comms_[rank], static_cast<int>(devices.size()), id,
                                   static_cast<int>(rank), &config),
        kStarting);
  };
  FEDAGG_TRY(self->CallEachRank(start, kStarting, Clock::now() + timeout));
  self->healthy_ = true;
  return self;
}

Communicators::Communicators(const NcclApi& nccl, Devices& devices, Duration timeout)
    : nccl_(nccl), devices_(devices), timeout_(timeout), comms_(devices.size()) {}

// Finalizes first, because ncclCommDestroy can wait for ever on a communicator that is not
// finalized.
Communicators::~Communicators() {
  const auto finalize = [&](size_t rank) {
    return Check(nccl_.comm_finalize(comms_[rank]), kClosing);
  };
  const bool finalized = healthy_ && CallEachRank(finalize, kClosing, Clock::now() + timeout_).ok();
  for (ncclComm* comm : comms_) {
    if (comm != nullptr) (finalized ? nccl_.comm_destroy : nccl_.comm_abort)(comm);
  }
}

Status Communicators::SumTotals(size_t entries) {
  const TimePoint deadline = Clock::now() + timeout_;
  const auto queue = [&](size_t rank) {
    StreamSlot& slot = devices_[rank].slots.front();
    slot.busy = true;
    void* const totals = slot.totals.device.data();
    return Check(nccl_.all_reduce(totals, totals, entries, NcclApi::kFloat64, NcclApi::kSum,
                                  comms_[rank], slot.stream.get()),
                 kAdding);
  };
  Status streams;
  // If NCCL's transport breaks, the streams keep waiting. Only the communicators report that error.
  const auto has_ended = [&]() -> Result<bool> {
    const Result<bool> idle = AreAllStreamsIdle();
    if (!idle.ok()) streams = idle.error();
    return !idle.ok() || (FEDAGG_TRY(AreAllReady(kAdding)) && *idle);
  };
  Status status = CallEachRank(queue, kAdding, deadline);
  if (status.ok()) status = WaitUntil(has_ended, kAdding, deadline);
  healthy_ = status.ok() && streams.ok();
  // A stream's error comes from CUDA, and cuda::Check has already recorded its DeviceError.
  return status.ok() ? streams : RecordError(DeviceError::kFault, status.error());
}

// One thread makes the calls of all ranks, so NCCL needs them in a group. The group must be ended
// even if a call fails.
Status Communicators::CallEachRank(const std::function<Status(size_t)>& call,
                                   std::string_view doing, TimePoint deadline) {
  FEDAGG_TRY(Check(nccl_.group_start(), doing));
  Status called;
  for (size_t rank = 0; rank < comms_.size() && called.ok(); ++rank) called = call(rank);
  const int ended = nccl_.group_end();
  FEDAGG_TRY(called);
  FEDAGG_TRY(Check(ended, doing));
  return WaitUntil([&] { return AreAllReady(doing); }, doing, deadline);
}

// Checks once more after the deadline, so that a suspended process does not report an NCCL timeout.
Status Communicators::WaitUntil(const std::function<Result<bool>()>& is_done,
                                std::string_view doing, TimePoint deadline) const {
  for (bool late = false; !FEDAGG_TRY(is_done()); late = Clock::now() > deadline) {
    if (late) {
      return Fail("NCCL did not finish {} in {:g} s: try NCCL_P2P_DISABLE=1", doing,
                  Seconds(timeout_));
    }
    std::this_thread::yield();
  }
  return {};
}

Result<bool> Communicators::AreAllReady(std::string_view doing) const {
  bool ready = true;
  for (ncclComm* comm : comms_) {
    int state = NcclApi::kInProgress;
    FEDAGG_TRY(Check(nccl_.comm_get_async_error(comm, &state), doing));
    FEDAGG_TRY(Check(state, doing));
    ready &= state == NcclApi::kSuccess;
  }
  return ready;
}

Result<bool> Communicators::AreAllStreamsIdle() const {
  bool idle = true;
  for (const Device& device : devices_) {
    const cudaError_t state = cudaStreamQuery(device.slots.front().stream.get());
    if (state != cudaErrorNotReady) FEDAGG_TRY(cuda::Check(state, kAdding));
    idle &= state == cudaSuccess;
  }
  return idle;
}

Status Communicators::Check(int result, std::string_view doing) const {
  if (result == NcclApi::kSuccess || result == NcclApi::kInProgress) return {};
  return Fail("NCCL failed while {}: {}", doing, nccl_.get_error_string(result));
}

}  // namespace fedagg::cuda
