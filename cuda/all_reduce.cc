#include "cuda/all_reduce.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace fedagg::cuda {
namespace {

constexpr std::string_view kAdding = "adding the GPUs' sums";

}  // namespace

AllReduce::AllReduce(Devices& devices, Duration patience) : devices_(devices), patience_(patience) {
  if (devices.size() == 1) return;
  const Status status = Connect();
  description_ = status.ok() ? "joined by NCCL" : "joined by the host: " + status.error().message;
  TakeTrouble();
}

AllReduce::~AllReduce() {
  for (ncclComm* comm : comms_) nccl_.comm_destroy(comm);
}

Status AllReduce::Connect() {
  std::vector<int> ordinals;
  for (size_t shard = 0; shard < devices_.size(); ++shard) {
    if (!IsFirstOnCard(devices_, shard)) return Fail("NCCL takes each GPU only once");
    ordinals.push_back(devices_[shard].ordinal());
  }
  nccl_ = FEDAGG_TRY(LoadNccl());
  std::vector<ncclComm*> comms(ordinals.size());
  FEDAGG_TRY(
      Check(nccl_.comm_init_all(comms.data(), static_cast<int>(comms.size()), ordinals.data()),
            "starting"));
  comms_ = std::move(comms);
  return {};
}

Result<std::span<const double>> AllReduce::SumTotals(size_t entries) {
  const bool on_devices = !comms_.empty();
  if (const Status status = on_devices ? SumOnDevices(entries) : Status(); !status.ok()) {
    // Some ranks may be waiting for one that will never come.
    for (ncclComm* comm : std::exchange(comms_, {})) nccl_.comm_abort(comm);
    description_ = "joined by the host: " + status.error().message;
    return status.error();
  }
  const size_t copies = on_devices ? 1 : devices_.size();
  for (size_t shard = 0; shard < copies; ++shard) {
    Lane& lane = devices_[shard].lanes.front();
    FEDAGG_TRY(devices_[shard].Select());
    lane.busy = true;
    FEDAGG_TRY(lane.totals.Download(entries * sizeof(double), lane.stream.get()));
  }
  FEDAGG_TRY(WaitForAll(devices_));

  const auto totals = [&](size_t shard) {
    return std::span(devices_[shard].lanes.front().totals.host.data<double>(), entries);
  };
  for (size_t shard = 1; shard < copies; ++shard) {
    std::ranges::transform(totals(0), totals(shard), totals(0).begin(), std::plus());
  }
  return totals(0);
}

// It polls, since a wait for one stream would never end if another rank had died.
Status AllReduce::SumOnDevices(size_t entries) {
  FEDAGG_TRY(QueueAllReduce(entries));
  const TimePoint deadline = Clock::now() + patience_;
  while (!FEDAGG_TRY(AreAllIdle())) {
    if (Clock::now() > deadline) {
      return Troubled(Trouble::kFault,
                      Fail("NCCL did not add the GPUs' sums in {:g} s: try NCCL_P2P_DISABLE=1",
                           Seconds(patience_)));
    }
    std::this_thread::yield();
  }
  return {};
}

Result<bool> AllReduce::AreAllIdle() const {
  bool idle = true;
  for (const Device& device : devices_) {
    const cudaError_t state = cudaStreamQuery(device.lanes.front().stream.get());
    if (state != cudaErrorNotReady) FEDAGG_TRY(cuda::Check(state, kAdding));
    idle &= state == cudaSuccess;
  }
  return idle;
}

// One thread speaks for every rank, so the calls must be a group, and that must always be ended.
Status AllReduce::QueueAllReduce(size_t entries) {
  FEDAGG_TRY(Check(nccl_.group_start(), kAdding));
  int result = 0;
  for (size_t shard = 0; shard < devices_.size() && result == 0; ++shard) {
    Lane& lane = devices_[shard].lanes.front();
    lane.busy = true;
    void* const totals = lane.totals.device.data();
    result = nccl_.all_reduce(totals, totals, entries, NcclApi::kFloat64, NcclApi::kSum,
                              comms_[shard], lane.stream.get());
  }
  const int ended = nccl_.group_end();
  return Check(result != 0 ? result : ended, kAdding);
}

Status AllReduce::Check(int result, std::string_view doing) const {
  if (result == 0) return {};
  cudaGetLastError();
  return Troubled(Trouble::kFault,
                  Fail("NCCL failed while {}: {}", doing, nccl_.get_error_string(result)));
}

}  // namespace fedagg::cuda
