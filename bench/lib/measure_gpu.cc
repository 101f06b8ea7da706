#include "bench/lib/measure_gpu.h"

#include <algorithm>

#include "bench/lib/state_dict.h"
#include "core/aggregate/backend_benchmark.h"
#include "core/base/clock.h"
#include "core/system/shared_library.h"

namespace fedagg::bench {
namespace {

// Smaller copies would be measuring the cache.
constexpr size_t kCopyBytes = size_t{256} << 20;

// Puts the workload and a result on the device. Gives nothing unless they all fit.
Result<std::vector<std::unique_ptr<Mirror>>> MirrorAll(Accelerator& gpu,
                                                       const SyntheticUpdates& workload,
                                                       Bytes result) {
  std::vector<Bytes> rows = {result, workload.reference()->tensor(0)};
  for (const SealedModel& update : workload.updates()) rows.push_back(update->tensor(0));
  std::vector<std::unique_ptr<Mirror>> mirrors;
  for (const Bytes row : rows) {
    mirrors.push_back(FEDAGG_TRY(gpu.NewMirror(workload.rows().dtype, row)));
    if (mirrors.back() == nullptr) return decltype(mirrors)();
    if (row.data() != result.data()) FEDAGG_TRY(mirrors.back()->Upload());
  }
  return mirrors;
}

// A profiler such as ncu can be told to record only between cuProfilerStart and cuProfilerStop.
void TellProfiler(const char* function) {
  const auto driver = SharedLibrary::Load("libcuda.so.1");
  if (!driver.ok()) return;
  if (const auto call = driver->Find<int()>(function); call.ok()) (*call)();
}

// As the library does it for arrays that are on the device, validation included.
Result<double> TimeResident(Backend& gpu, const Pipeline& method, const RawRound& round,
                            std::span<std::byte* const> out, size_t repeats) {
  double best = kNever;
  for (size_t run = 0; run < repeats; ++run) {
    PipelineRunner aggregation(method, gpu);
    const TimePoint start = Clock::now();
    FEDAGG_TRY(AggregateFinite(aggregation, round, out));
    best = std::min(best, Seconds(Clock::now() - start));
  }
  return best;
}

// The first run of each form loads kernels and takes memory, and is not timed.
Status TimeBothForms(Backend& gpu, const SyntheticUpdates& workload, const BenchCase& entrant,
                     std::byte* out, size_t repeats, double floor_seconds, GpuRuleTiming& timing) {
  const RawRound whole = entrant.RoundOf(workload);
  const auto time_whole = [&](size_t runs) {
    return TimeResident(gpu, *entrant.method, whole, {&out, 1}, runs);
  };
  TellProfiler("cuProfilerStart");
  const Result<double> first = time_whole(1);
  TellProfiler("cuProfilerStop");
  if (!first.ok()) return first.error();
  timing.resident = {FEDAGG_TRY(time_whole(repeats)), floor_seconds};

  const auto state_dict =
      FEDAGG_TRY(StateDict::Make(workload.rows().dtype, workload.rows().columns));
  const auto time_tensors = [&](size_t runs) {
    return TimeResident(gpu, *entrant.method, state_dict.Cut(whole), state_dict.Cut(out), runs);
  };
  FEDAGG_TRY(time_tensors(1));
  timing.in_tensors = {FEDAGG_TRY(time_tensors(repeats)), floor_seconds};
  return {};
}

Status TimeRounds(Backend& gpu, const SyntheticUpdates& workload, const Pipeline& method,
                  size_t repeats, GpuRuleTiming& timing) {
  BackendBenchmark trial = FEDAGG_TRY(BackendBenchmark::Make(method, gpu, workload));
  FEDAGG_TRY(trial.Run());
  for (size_t run = 0; run < repeats; ++run) {
    const RoundSeconds round = FEDAGG_TRY(trial.Run());
    timing.with_copy.seconds = std::min(timing.with_copy.seconds, round.whole);
    timing.last_update.seconds = std::min(timing.last_update.seconds, round.after_last);
  }
  return {};
}

}  // namespace

Result<GpuTimings> MeasureGpu(Backend& gpu, const SyntheticUpdates& workload,
                              std::span<const BenchCase> entrants, size_t repeats) {
  Accelerator& accelerator = *gpu.accelerator();
  const size_t row_bytes = workload.reference()->tensor(0).size();
  const size_t rows = workload.updates().size();
  GpuTimings timings{FEDAGG_TRY(accelerator.MeasureBandwidth(kCopyBytes))};
  timings.rules.resize(entrants.size());
  const double over_link = static_cast<double>(row_bytes) / timings.bandwidth.link;
  const double on_device = static_cast<double>(row_bytes * (rows + 1)) / timings.bandwidth.copy;

  Buffer result = FEDAGG_TRY(Buffer::Allocate(row_bytes));
  auto mirrors = FEDAGG_TRY(MirrorAll(accelerator, workload, result.bytes()));
  for (size_t i = 0; i < entrants.size() && !mirrors.empty(); ++i) {
    if (!entrants[i].method.ok()) continue;
    FEDAGG_TRY(TimeBothForms(gpu, workload, entrants[i], result.bytes().data(), repeats, on_device,
                             timings.rules[i])
                   .In(entrants[i].rule));
  }
  mirrors.clear();

  for (size_t i = 0; i < entrants.size(); ++i) {
    if (!entrants[i].method.ok()) continue;
    const Pipeline& method = *entrants[i].method;
    GpuRuleTiming& timing = timings.rules[i];
    FEDAGG_TRY(TimeRounds(gpu, workload, method, repeats, timing).In(entrants[i].rule));
    timing.with_copy.floor_seconds = static_cast<double>(rows + 1) * over_link;
    timing.last_update.floor_seconds = 2 * over_link + (method.IsLinear() ? 0 : on_device);
  }
  accelerator.ReleaseSpareMemory();
  return timings;
}

}  // namespace fedagg::bench
