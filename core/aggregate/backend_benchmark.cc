#include "core/aggregate/backend_benchmark.h"

#include <algorithm>
#include <cmath>

#include "core/base/clock.h"

namespace fedagg {
namespace {

constexpr size_t kMaxTrialBytes = size_t{256} << 20;
constexpr size_t kMaxTrialUpdates = 256;

Result<RoundSeconds> BestOfAFew(const Pipeline& method, Backend& backend,
                                const SyntheticUpdates& workload) {
  constexpr double kPatience = 1;
  BackendBenchmark trial = FEDAGG_TRY(BackendBenchmark::Make(method, backend, workload));
  RoundSeconds best = FEDAGG_TRY(trial.Run());
  for (int more = best.whole < kPatience ? 3 : 1; more > 0; --more) {
    const RoundSeconds next = FEDAGG_TRY(trial.Run());
    best = {std::min(best.whole, next.whole), std::min(best.after_last, next.after_last)};
  }
  return best;
}

}  // namespace

Result<BackendBenchmark> BackendBenchmark::Make(Pipeline method, Backend& backend,
                                                const SyntheticUpdates& workload) {
  BackendBenchmark trial(backend, workload);
  for (size_t i = 0; i < workload.updates().size(); ++i) trial.names_.push_back(std::to_string(i));
  if (const auto& needed = method.rule.needed_client;
      needed && std::ranges::count(trial.names_, *needed) == 0) {
    trial.names_.back() = *needed;
  }
  trial.global_ = workload.reference();
  trial.aggregator_ = FEDAGG_TRY(Aggregator::Make(
      std::move(method), backend, UpdateStore::Make(trial.global_->shared_schema())));
  return trial;
}

Result<RoundSeconds> BackendBenchmark::Run() {
  const std::span<const SealedModel> updates = workload_->updates();
  const TimePoint start = Clock::now();
  for (size_t i = 0; i + 1 < updates.size(); ++i) aggregator_->Add(names_[i], 1, updates[i]);
  if (Accelerator* accelerator = backend_->accelerator()) FEDAGG_TRY(accelerator->WaitForDevices());
  const TimePoint last = Clock::now();
  aggregator_->Add(names_.back(), 1, updates.back());
  global_ = FEDAGG_TRY(aggregator_->Finish(*global_)).model;
  const TimePoint end = Clock::now();
  return RoundSeconds{Seconds(end - start), Seconds(end - last)};
}

double Extrapolate(TrialPoint smaller, TrialPoint larger, double bytes) {
  if (larger.bytes <= smaller.bytes || larger.seconds <= smaller.seconds) return larger.seconds;
  const double per_byte = (larger.seconds - smaller.seconds) / (larger.bytes - smaller.bytes);
  return larger.seconds + per_byte * (bytes - larger.bytes);
}

Result<Costs> MeasureCosts(const Pipeline& method, const Schema& schema, size_t updates,
                           Backend& cpu, Backend& gpu) {
  const size_t count = method.IsLinear() ? 2
                                         : std::clamp(std::min(updates, kMaxTrialUpdates),
                                                      method.MinUpdates(), method.MaxUpdates());
  const auto room = static_cast<double>(FEDAGG_TRY(gpu.accelerator()->Room()));
  const double held = method.IsLinear() ? 0 : static_cast<double>(updates * schema.byte_size());
  const double streamed = held > room ? 1 - room / held : 0;
  const auto measure = [&](size_t most_bytes) -> Result<Costs> {
    const SyntheticUpdates workload = FEDAGG_TRY(SyntheticUpdates::Like(schema, count, most_bytes));
    const RoundSeconds on_cpu = FEDAGG_TRY(BestOfAFew(method, cpu, workload));
    const Result<RoundSeconds> on_gpu = BestOfAFew(method, gpu, workload);
    gpu.accelerator()->ReleaseSpareMemory();
    if (!on_gpu.ok()) return on_gpu.error();
    return Costs{on_cpu.after_last, std::lerp(on_gpu->after_last, on_gpu->whole, streamed), count,
                 workload.reference()->schema().byte_size()};
  };

  const size_t most_bytes = kMaxTrialBytes / (count + 2);
  Costs costs = FEDAGG_TRY(measure(most_bytes));
  if (schema.byte_size() <= most_bytes) return costs;
  const Costs small = FEDAGG_TRY(measure(most_bytes / 64));
  for (double Costs::* seconds : {&Costs::cpu, &Costs::gpu}) {
    costs.*seconds = Extrapolate({static_cast<double>(small.update_bytes), small.*seconds},
                                 {static_cast<double>(costs.update_bytes), costs.*seconds},
                                 static_cast<double>(schema.byte_size()));
  }
  return costs;
}

}  // namespace fedagg
