#include "core/aggregate/backend_benchmark.h"

#include <algorithm>
#include <cmath>

#include "core/base/clock.h"

namespace fedagg {
namespace {

constexpr size_t kMaxTrialBytes = size_t{256} << 20;
constexpr size_t kMaxTrialUpdates = 256;

Result<RoundSeconds> BestOfSeveralRuns(const Pipeline& pipeline, Backend& backend,
                                       const SyntheticUpdates& synthetic) {
  constexpr double kLongRoundSeconds = 1;
  BackendBenchmark benchmark = FEDAGG_TRY(BackendBenchmark::Make(pipeline, backend, synthetic));
  RoundSeconds best = FEDAGG_TRY(benchmark.Run());
  for (int more = best.whole < kLongRoundSeconds ? 3 : 1; more > 0; --more) {
    const RoundSeconds next = FEDAGG_TRY(benchmark.Run());
    best = {std::min(best.whole, next.whole), std::min(best.after_last, next.after_last)};
  }
  return best;
}

}  // namespace

Result<BackendBenchmark> BackendBenchmark::Make(Pipeline pipeline, Backend& backend,
                                                const SyntheticUpdates& synthetic) {
  BackendBenchmark benchmark(backend, synthetic);
  for (size_t i = 0; i < synthetic.updates().size(); ++i)
    benchmark.names_.push_back(std::to_string(i));
  if (const auto& needed = pipeline.rule.needed_client;
      needed && std::ranges::count(benchmark.names_, *needed) == 0) {
    benchmark.names_.back() = *needed;
  }
  benchmark.aggregator_ =
      FEDAGG_TRY(Aggregator::Make(std::move(pipeline), backend, synthetic.reference()));
  return benchmark;
}

Result<RoundSeconds> BackendBenchmark::Run() {
  const std::span<const SealedModel> updates = synthetic_->updates();
  const TimePoint start = Clock::now();
  for (size_t i = 0; i + 1 < updates.size(); ++i) aggregator_->Add(names_[i], 1, updates[i]);
  if (Accelerator* accelerator = backend_->accelerator()) FEDAGG_TRY(accelerator->WaitForDevices());
  const TimePoint last = Clock::now();
  aggregator_->Add(names_.back(), 1, updates.back());
  FEDAGG_TRY(aggregator_->Finish());
  const TimePoint end = Clock::now();
  return RoundSeconds{Seconds(end - start), Seconds(end - last)};
}

double Extrapolate(TrialPoint smaller, TrialPoint larger, double bytes) {
  if (larger.bytes <= smaller.bytes || larger.seconds <= smaller.seconds) return larger.seconds;
  const double per_byte = (larger.seconds - smaller.seconds) / (larger.bytes - smaller.bytes);
  return larger.seconds + per_byte * (bytes - larger.bytes);
}

Result<Costs> MeasureCosts(const Pipeline& pipeline, const Schema& schema, size_t updates,
                           Backend& cpu, Backend& gpu) {
  const size_t count = pipeline.streams ? 2
                                        : std::clamp(std::min(updates, kMaxTrialUpdates),
                                                     pipeline.MinUpdates(), pipeline.MaxUpdates());
  const auto free_bytes = static_cast<double>(FEDAGG_TRY(gpu.accelerator()->FreeBytes()));
  const double held = pipeline.streams ? 0 : static_cast<double>(updates * schema.byte_size());
  const double share_not_on_gpu = held > free_bytes ? 1 - free_bytes / held : 0;
  const auto measure = [&](size_t max_bytes) -> Result<Costs> {
    const SyntheticUpdates synthetic = FEDAGG_TRY(SyntheticUpdates::Like(schema, count, max_bytes));
    const RoundSeconds on_cpu = FEDAGG_TRY(BestOfSeveralRuns(pipeline, cpu, synthetic));
    const Result<RoundSeconds> on_gpu = BestOfSeveralRuns(pipeline, gpu, synthetic);
    gpu.accelerator()->ReleaseSpareMemory();
    if (!on_gpu.ok()) return on_gpu.error();
    return Costs{on_cpu.after_last, std::lerp(on_gpu->after_last, on_gpu->whole, share_not_on_gpu),
                 count, synthetic.reference()->schema().byte_size()};
  };

  const size_t max_bytes = kMaxTrialBytes / (count + 2);
  Costs costs = FEDAGG_TRY(measure(max_bytes));
  if (schema.byte_size() <= max_bytes) return costs;
  const Costs small = FEDAGG_TRY(measure(max_bytes / 64));
  for (double Costs::* seconds : {&Costs::cpu, &Costs::gpu}) {
    costs.*seconds = Extrapolate({static_cast<double>(small.update_bytes), small.*seconds},
                                 {static_cast<double>(costs.update_bytes), costs.*seconds},
                                 static_cast<double>(schema.byte_size()));
  }
  return costs;
}

}  // namespace fedagg
