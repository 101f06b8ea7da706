#include "cli/bench/measure_gpu.h"

#include <algorithm>

#include "core/aggregate/trial.h"
#include "core/base/clock.h"

namespace fedagg::cli {
namespace {

// Smaller copies would be measuring the cache.
constexpr size_t kCopyBytes = size_t{256} << 20;

// Puts the workload and a result on the device. Gives nothing unless they all fit.
Result<std::vector<std::unique_ptr<Mirror>>> MirrorAll(Accelerator& gpu, const Workload& workload,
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

// As the library does it for arrays that are on the device, validation included.
Result<double> TimeResident(Backend& gpu, const Workload& workload, const Entrant& entrant,
                            std::byte* out, size_t repeats) {
  const RawRound round = entrant.RoundOf(workload);
  double best = kNever;
  for (size_t run = 0; run <= repeats; ++run) {
    Aggregation aggregation(*entrant.method, gpu);
    const TimePoint start = Clock::now();
    FEDAGG_TRY(ScreenAndAggregate(aggregation, round, {&out, 1}));
    if (run > 0) best = std::min(best, Seconds(Clock::now() - start));
  }
  return best;
}

Status TimeRounds(Backend& gpu, const Workload& workload, const Method& method, size_t repeats,
                  GpuRuleTiming& timing) {
  Trial trial = FEDAGG_TRY(Trial::Make(method, gpu, workload));
  FEDAGG_TRY(trial.Run());
  for (size_t run = 0; run < repeats; ++run) {
    const RoundSeconds round = FEDAGG_TRY(trial.Run());
    timing.with_copy.seconds = std::min(timing.with_copy.seconds, round.whole);
    timing.last_update.seconds = std::min(timing.last_update.seconds, round.after_last);
  }
  return {};
}

}  // namespace

Result<GpuTimings> MeasureGpu(Backend& gpu, const Workload& workload,
                              std::span<const Entrant> entrants, size_t repeats) {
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
    const double seconds =
        FEDAGG_TRY(TimeResident(gpu, workload, entrants[i], result.bytes().data(), repeats)
                       .In(entrants[i].rule));
    timings.rules[i].resident = {seconds, on_device};
  }
  mirrors.clear();

  for (size_t i = 0; i < entrants.size(); ++i) {
    if (!entrants[i].method.ok()) continue;
    const Method& method = *entrants[i].method;
    GpuRuleTiming& timing = timings.rules[i];
    FEDAGG_TRY(TimeRounds(gpu, workload, method, repeats, timing).In(entrants[i].rule));
    timing.with_copy.floor_seconds = static_cast<double>(rows + 1) * over_link;
    timing.last_update.floor_seconds = 2 * over_link + (method.IsLinear() ? 0 : on_device);
  }
  accelerator.ReleaseSpareMemory();
  return timings;
}

}  // namespace fedagg::cli
