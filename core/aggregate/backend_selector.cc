#include "core/aggregate/backend_selector.h"

#include <utility>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {

BackendSelector::BackendSelector(Aggregator& aggregator, const Backends& backends,
                                 size_t expected_updates, Estimator estimate)
    : aggregator_(aggregator),
      streams_(aggregator.runner().pipeline().streams),
      shares_gpu_(backends.shares_gpu),
      estimate_(std::move(estimate)),
      cpu_(backends.cpu.get()),
      gpu_(backends.gpu.get()),
      preferred_(&aggregator.runner().backend()),
      current_(preferred_),
      preferred_reason_(backends.why) {
  if (HasChoice()) Choose(expected_updates);
  current_reason_ = preferred_reason_;
  CloseUnusedGpu();
}

void BackendSelector::BeginRound() {
  const bool resized = last_updates_ >= 2 * chosen_for_ || 2 * last_updates_ <= chosen_for_;
  if (HasChoice() && !streams_ && resized) Choose(last_updates_);
  current_reason_ = preferred_reason_;
  if (current_ != preferred_) {
    const Status moved = MoveTo(*preferred_);
    const DeviceError device_error = TakeDeviceError();
    if (!moved.ok() && current_ != cpu_) FallBackToCpu(device_error, moved.error());
  }
  CloseUnusedGpu();
}

Failover BackendSelector::OnFailure(const Error& error) {
  const DeviceError device_error = TakeDeviceError();
  if (device_error == DeviceError::kNone) return Failover::kNotNeeded;
  if (cpu_ == nullptr) return Failover::kImpossible;
  if (streams_) {
    LogWarning("the GPU lost this round's sum, so the CPU does it again, and the rest: {}",
               error.message);
    GiveUpGpu(error);
    return Failover::kUpdatesLost;
  }
  FallBackToCpu(device_error, error);
  return Failover::kMovedToCpu;
}

void BackendSelector::EndRound(std::optional<size_t> updates) {
  if (updates) last_updates_ = *updates;
  TakeDeviceError();  // If the fault is permanent, the next round meets it again.
  CloseUnusedGpu();
}

void BackendSelector::Choose(size_t updates) {
  chosen_for_ = last_updates_ = updates;
  preferred_ = cpu_;
  open_gpu_ = gpu_->accelerator();
  const Status opened = open_gpu_->Reopen();
  const Result<Costs> costs = opened.ok() ? estimate_(aggregator_.runner().pipeline(),
                                                      aggregator_.schema(), updates, *cpu_, *gpu_)
                                          : opened.error();
  if (!costs.ok()) {
    preferred_reason_ = "the trial of cuda failed: " + costs.error().message;
    LogWarning("auto chose cpu, as {}", preferred_reason_);
    if (gpu_->accelerator()->TakeDeviceError() == DeviceError::kFault) GiveUpGpu(costs.error());
    return;
  }
  if (costs->gpu < costs->cpu) preferred_ = gpu_;
  preferred_reason_ = fmt::format(
      "by a trial with {} of {}, the last update to the model takes {:.3g} ms on cpu and {:.3g} ms "
      "on cuda",
      Pluralize(costs->updates, "update"), FormatSize(costs->update_bytes), costs->cpu * 1e3,
      costs->gpu * 1e3);
  LogInfo("auto chose {} for rounds of {}: {}", preferred_->name(), updates, preferred_reason_);
}

Status BackendSelector::MoveTo(Backend& backend) {
  Accelerator* const previous = std::exchange(current_, &backend)->accelerator();
  Status status = aggregator_.MoveTo(backend);
  if (previous != nullptr) previous->ReleaseSpareMemory();
  return status;
}

void BackendSelector::FallBackToCpu(DeviceError device_error, const Error& error) {
  if (device_error == DeviceError::kFault) {
    LogWarning("the GPU failed, so the CPU does this round and the rest: {}", error.message);
    GiveUpGpu(error);
  } else {
    current_reason_ = "the GPU was out of memory: " + error.message;
    LogWarning("the GPU is out of memory, so the CPU does this round: {}", error.message);
  }
  (void)MoveTo(*cpu_);  // If the host is out of memory too, the round will report that.
}

void BackendSelector::GiveUpGpu(const Error& error) {
  current_reason_ = preferred_reason_ = "the GPU failed: " + error.message;
  gpu_ = nullptr;
  preferred_ = cpu_;
}

void BackendSelector::CloseUnusedGpu() {
  if (open_gpu_ != nullptr && current_ == cpu_ && preferred_ == cpu_) {
    Accelerator& gpu = *std::exchange(open_gpu_, nullptr);
    // Closing would destroy the context, and with it the memory of the other libraries.
    shares_gpu_ ? gpu.ReleaseSpareMemory() : gpu.Close();
  }
}

DeviceError BackendSelector::TakeDeviceError() {
  Accelerator* const accelerator = current_->accelerator();
  return accelerator != nullptr ? accelerator->TakeDeviceError() : DeviceError::kNone;
}

}  // namespace fedagg
