#include "core/aggregate/backend_selector.h"

#include <utility>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {

Result<BackendSelector> BackendSelector::Make(const Pipeline& method, const Backends& backends,
                                              std::shared_ptr<UpdateStore> store,
                                              size_t expected_updates, Estimator estimate,
                                              std::vector<bool> buffers) {
  BackendSelector dispatcher;
  dispatcher.method_ = method;
  dispatcher.store_ = std::move(store);
  dispatcher.estimate_ = std::move(estimate);
  dispatcher.cpu_ = backends.cpu.get();
  dispatcher.gpu_ = backends.gpu.get();
  dispatcher.preferred_ = backends.cpu != nullptr ? backends.cpu.get() : backends.gpu.get();
  dispatcher.current_ = dispatcher.preferred_;
  dispatcher.aggregator_ = FEDAGG_TRY(
      Aggregator::Make(method, *dispatcher.current_, dispatcher.store_, std::move(buffers)));
  dispatcher.preferred_why_ = backends.why;
  if (dispatcher.HasChoice()) dispatcher.Choose(expected_updates);
  dispatcher.current_why_ = dispatcher.preferred_why_;
  dispatcher.CloseUnusedGpu();
  return dispatcher;
}

void BackendSelector::Choose(size_t updates) {
  chosen_for_ = last_updates_ = updates;
  preferred_ = cpu_;
  open_gpu_ = gpu_->accelerator();
  const Status opened = open_gpu_->Reopen();
  const Result<Costs> costs =
      opened.ok() ? estimate_(method_, store_->schema(), updates, *cpu_, *gpu_) : opened.error();
  if (!costs.ok()) {
    preferred_why_ = "the trial of cuda failed: " + costs.error().message;
    LogWarning("auto chose cpu, as {}", preferred_why_);
    if (gpu_->accelerator()->TakeTrouble() == DeviceError::kFault) GiveUpGpu(costs.error());
    return;
  }
  if (costs->gpu < costs->cpu) preferred_ = gpu_;
  preferred_why_ = fmt::format(
      "by a trial with {} of {}, the last update to the model takes {:.3g} ms on cpu and {:.3g} ms "
      "on cuda",
      Pluralize(costs->updates, "update"), FormatSize(costs->update_bytes), costs->cpu * 1e3,
      costs->gpu * 1e3);
  LogInfo("auto chose {} for rounds of {}: {}", preferred_->name(), updates, preferred_why_);
}

void BackendSelector::Add(const std::string& client, double weight, SealedModel update) {
  if (updates_++ == 0) BeginRound();
  if (HasChoice() && !method_.IsLinear()) held_.push_back({client, weight, update});
  aggregator_->Add(client, weight, std::move(update));
}

void BackendSelector::BeginRound() {
  const bool resized = last_updates_ >= 2 * chosen_for_ || 2 * last_updates_ <= chosen_for_;
  if (HasChoice() && !method_.IsLinear() && resized) Choose(last_updates_);
  current_why_ = preferred_why_;
  if (current_ != preferred_) {
    const Status moved = MoveTo(*preferred_);
    const DeviceError trouble = TakeTrouble();
    if (!moved.ok() && current_ != cpu_) FallBack(trouble, moved.error());
  }
  CloseUnusedGpu();
}

void BackendSelector::CloseUnusedGpu() {
  if (open_gpu_ != nullptr && current_ == cpu_ && preferred_ == cpu_) {
    std::exchange(open_gpu_, nullptr)->Close();
  }
}

void BackendSelector::FallBack(DeviceError trouble, const Error& error) {
  if (trouble == DeviceError::kFault) {
    LogWarning("the GPU failed, so the CPU does this round and the rest: {}", error.message);
    GiveUpGpu(error);
  } else {
    current_why_ = "the GPU was out of memory: " + error.message;
    LogWarning("the GPU is out of memory, so the CPU does this round: {}", error.message);
  }
  (void)MoveTo(*cpu_);  // Memory that the CPU lacks is missed again by the round, and reported.
}

Status BackendSelector::MoveTo(Backend& backend) {
  Accelerator* const left = std::exchange(current_, &backend)->accelerator();
  Status status = aggregator_->MoveTo(backend);
  if (left != nullptr) left->ReleaseSpareMemory();
  return status;
}

DeviceError BackendSelector::TakeTrouble() {
  Accelerator* const accelerator = current_->accelerator();
  return accelerator != nullptr ? accelerator->TakeTrouble() : DeviceError::kNone;
}

void BackendSelector::GiveUpGpu(const Error& error) {
  current_why_ = preferred_why_ = "the GPU failed: " + error.message;
  gpu_ = nullptr;
  preferred_ = cpu_;
}

RoundOutcome BackendSelector::Finish(const Model& global) {
  RoundOutcome done{aggregator_->Finish(global), current_->name()};
  if (const DeviceError trouble = TakeTrouble();
      !done.aggregate.ok() && trouble != DeviceError::kNone) {
    done = Recover(trouble, done.aggregate.error(), global);
  }
  if (done.aggregate.ok()) {
    last_updates_ = updates_;
  } else if (done.aggregate.error().code == ErrorCode::kTryAgain) {
    done.recourse = RecoveryAction::kAskAgain;
  }
  EndRound();
  CloseUnusedGpu();
  return done;
}

RoundOutcome BackendSelector::Recover(DeviceError trouble, const Error& error,
                                      const Model& global) {
  if (cpu_ == nullptr) return {error, current_->name(), RecoveryAction::kStop};
  if (method_.IsLinear()) {
    LogWarning("the GPU lost this round's sum, so the CPU does it again, and the rest: {}",
               error.message);
    GiveUpGpu(error);
    return {error, current_->name(), RecoveryAction::kAskAgain};
  }
  FallBack(trouble, error);
  for (const auto& [client, weight, update] : held_) aggregator_->Add(client, weight, update);
  return {aggregator_->Finish(global), current_->name()};
}

// A fault that lasts shows again in the next round.
void BackendSelector::Discard() {
  aggregator_->Discard();
  TakeTrouble();
  EndRound();
}

void BackendSelector::EndRound() {
  updates_ = 0;
  held_.clear();
}

}  // namespace fedagg
