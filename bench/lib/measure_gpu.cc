#include "bench/lib/measure_gpu.h"

#include <algorithm>

#include "bench/lib/state_dict.h"
#include "core/aggregate/backend_benchmark.h"
#include "core/base/clock.h"
#include "core/system/shared_library.h"

namespace fedagg::bench {
namespace {

// Smaller copies would measure the cache.
constexpr size_t kCopyBytes = size_t{256} << 20;

// Mirrors the updates, the reference and a result on the device. Returns no mirrors unless all fit.
Result<std::vector<std::unique_ptr<Mirror>>> MirrorAll(Accelerator& gpu,
                                                       const SyntheticUpdates& synthetic,
                                                       Bytes result) {
  std::vector<Bytes> rows = {result, synthetic.reference()->tensor(0)};
  for (const SealedModel& update : synthetic.updates()) rows.push_back(update->tensor(0));
  std::vector<std::unique_ptr<Mirror>> mirrors;
  for (const Bytes row : rows) {
    mirrors.push_back(FEDAGG_TRY(gpu.NewMirror(synthetic.rows().dtype, row)));
    if (mirrors.back() == nullptr) return decltype(mirrors)();
    if (row.data() != result.data()) FEDAGG_TRY(mirrors.back()->Upload());
  }
  return mirrors;
}

// A profiler such as ncu can be told to record only between cuProfilerStart and cuProfilerStop.
void CallProfiler(const char* function) {
  const auto driver = SharedLibrary::Load("libcuda.so.1");
  if (!driver.ok()) return;
  if (const auto call = driver->Find<int()>(function); call.ok()) (*call)();
}

// Times the library's path for arrays that are already on the device, including validation.
Result<double> TimeResident(Backend& gpu, const Pipeline& pipeline, const RawRound& round,
                            std::span<std::byte* const> out, size_t repeats) {
  double best = kNotMeasured;
  for (size_t run = 0; run < repeats; ++run) {
    PipelineRunner runner(pipeline, gpu);
    const TimePoint start = Clock::now();
    FEDAGG_TRY(AggregateFinite(runner, round, out));
    best = std::min(best, Seconds(Clock::now() - start));
  }
  return best;
}

// Times the model as one tensor and as a state_dict. The first run of each form loads kernels and
// allocates memory, so its time is not used.
Status TimeBothForms(Backend& gpu, const SyntheticUpdates& synthetic, const BenchCase& bench_case,
                     std::byte* out, size_t repeats, double floor_seconds, GpuRuleTiming& timing) {
  const RawRound whole = bench_case.RoundOf(synthetic);
  const auto time_whole = [&](size_t runs) {
    return TimeResident(gpu, *bench_case.pipeline, whole, {&out, 1}, runs);
  };
  CallProfiler("cuProfilerStart");
  const Result<double> first = time_whole(1);
  CallProfiler("cuProfilerStop");
  if (!first.ok()) return first.error();
  timing.resident = {FEDAGG_TRY(time_whole(repeats)), floor_seconds};

  const auto state_dict =
      FEDAGG_TRY(StateDict::Make(synthetic.rows().dtype, synthetic.rows().columns));
  const auto time_tensors = [&](size_t runs) {
    return TimeResident(gpu, *bench_case.pipeline, state_dict.Cut(whole), state_dict.Cut(out),
                        runs);
  };
  FEDAGG_TRY(time_tensors(1));
  timing.in_tensors = {FEDAGG_TRY(time_tensors(repeats)), floor_seconds};
  return {};
}

Status TimeRounds(Backend& gpu, const SyntheticUpdates& synthetic, const Pipeline& pipeline,
                  size_t repeats, GpuRuleTiming& timing) {
  BackendBenchmark benchmark = FEDAGG_TRY(BackendBenchmark::Make(pipeline, gpu, synthetic));
  FEDAGG_TRY(benchmark.Run());
  for (size_t run = 0; run < repeats; ++run) {
    const RoundSeconds round = FEDAGG_TRY(benchmark.Run());
    timing.with_copy.seconds = std::min(timing.with_copy.seconds, round.whole);
    timing.last_update.seconds = std::min(timing.last_update.seconds, round.after_last);
  }
  return {};
}

}  // namespace

Result<GpuTimings> MeasureGpu(Backend& gpu, const SyntheticUpdates& synthetic,
                              std::span<const BenchCase> cases, size_t repeats) {
  Accelerator& accelerator = *gpu.accelerator();
  const size_t row_bytes = synthetic.reference()->tensor(0).size();
  const size_t rows = synthetic.updates().size();
  GpuTimings timings{FEDAGG_TRY(accelerator.MeasureBandwidth(kCopyBytes))};
  timings.rules.resize(cases.size());
  const double over_link = static_cast<double>(row_bytes) / timings.bandwidth.link;
  const double on_device = static_cast<double>(row_bytes * (rows + 1)) / timings.bandwidth.copy;

  Buffer result = FEDAGG_TRY(Buffer::Allocate(row_bytes));
  auto mirrors = FEDAGG_TRY(MirrorAll(accelerator, synthetic, result.bytes()));
  for (size_t i = 0; i < cases.size() && !mirrors.empty(); ++i) {
    if (!cases[i].pipeline.ok()) continue;
    FEDAGG_TRY(TimeBothForms(gpu, synthetic, cases[i], result.bytes().data(), repeats, on_device,
                             timings.rules[i])
                   .In(cases[i].rule));
  }
  mirrors.clear();

  for (size_t i = 0; i < cases.size(); ++i) {
    if (!cases[i].pipeline.ok()) continue;
    const Pipeline& pipeline = *cases[i].pipeline;
    GpuRuleTiming& timing = timings.rules[i];
    FEDAGG_TRY(TimeRounds(gpu, synthetic, pipeline, repeats, timing).In(cases[i].rule));
    timing.with_copy.floor_seconds = static_cast<double>(rows + 1) * over_link;
    timing.last_update.floor_seconds = 2 * over_link + (pipeline.streams ? 0 : on_device);
  }
  accelerator.ReleaseSpareMemory();
  return timings;
}

}  // namespace fedagg::bench
