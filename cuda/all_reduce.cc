#include "cuda/all_reduce.h"

#include <algorithm>

namespace fedagg::cuda {

AllReduce::AllReduce(Devices& devices, Duration timeout) : devices_(devices) {
  if (devices.size() == 1) return;
  description_ = "joined by NCCL";
  if (const Status status = Connect(timeout); !status.ok()) {
    FallBackToHost(status.error());
    (void)WaitForAll(devices_);  // A device that has faulted will also fail its next call.
  }
  TakeDeviceError();
}

Status AllReduce::Connect(Duration timeout) {
  for (size_t shard = 0; shard < devices_.size(); ++shard) {
    if (!IsFirstOnCard(devices_, shard)) return Fail("NCCL takes each GPU only once");
  }
  communicators_ = FEDAGG_TRY(Communicators::Start(devices_, timeout));
  return TrySum();
}

// NCCL connects the GPUs during its first collective, so only a sum shows whether they can connect.
Status AllReduce::TrySum() {
  double expected = 0;
  for (size_t shard = 0; shard < devices_.size(); ++shard) {
    StreamSlot& slot = devices_[shard].slots.front();
    FEDAGG_TRY(devices_[shard].Select());
    FEDAGG_TRY(slot.totals.Reserve(sizeof(double), "a trial sum"));
    const auto term = static_cast<double>(shard + 1);
    *slot.totals.host.data<double>() = term;
    expected += term;
    slot.busy = true;
    FEDAGG_TRY(slot.totals.Upload(sizeof(double), slot.stream.get()));
  }
  const double sum = FEDAGG_TRY(SumTotals(1)).front();
  if (sum != expected) return Fail("NCCL gave {} for a trial sum of {}", sum, expected);
  return {};
}

void AllReduce::FallBackToHost(const Error& cause) {
  communicators_.reset();
  description_ = "joined by the host: " + cause.message;
}

Result<std::span<const double>> AllReduce::SumTotals(size_t entries) {
  if (communicators_ != nullptr) {
    if (const Status status = communicators_->SumTotals(entries); !status.ok()) {
      FallBackToHost(status.error());
      return status.error();
    }
  }
  const size_t copies = communicators_ != nullptr ? 1 : devices_.size();
  for (size_t shard = 0; shard < copies; ++shard) {
    StreamSlot& slot = devices_[shard].slots.front();
    FEDAGG_TRY(devices_[shard].Select());
    slot.busy = true;
    FEDAGG_TRY(slot.totals.Download(entries * sizeof(double), slot.stream.get()));
  }
  FEDAGG_TRY(WaitForAll(devices_));

  const auto totals = [&](size_t shard) {
    return std::span(devices_[shard].slots.front().totals.host.data<double>(), entries);
  };
  for (size_t shard = 1; shard < copies; ++shard) {
    std::ranges::transform(totals(0), totals(shard), totals(0).begin(), std::plus());
  }
  return totals(0);
}

}  // namespace fedagg::cuda
