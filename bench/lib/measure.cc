#include "bench/lib/measure.h"

#include <algorithm>
#include <fstream>

#include "bench/lib/floors.h"
#include "core/base/clock.h"
#include "core/system/heap.h"
#include "core/system/proc_file.h"

namespace fedagg::bench {
namespace {

template <typename Work>
double Time(Work work) {
  const TimePoint start = Clock::now();
  work();
  return Seconds(Clock::now() - start);
}

std::optional<size_t> PeakResidentBytes() { return ProcFile("/proc/self/status").Size("VmHWM"); }

template <typename Work>
std::optional<size_t> PeakMemoryGrowth(Work work) {
  ReturnFreedMemory();
  const bool peak_was_reset = (std::ofstream("/proc/self/clear_refs") << "5" << std::flush).good();
  const std::optional<size_t> before = PeakResidentBytes();
  work();
  const std::optional<size_t> after = PeakResidentBytes();
  if (!peak_was_reset || !before || !after) return std::nullopt;
  return std::max(*after, *before) - *before;
}

}  // namespace

RawRound BenchCase::RoundOf(const SyntheticUpdates& synthetic) const {
  RawRound round = synthetic.round();
  if (!uses_reference) round.reference.clear();
  return round;
}

Result<Timings> Measure(Backend& backend, const SyntheticUpdates& synthetic,
                        std::span<const BenchCase> cases, size_t repeats) {
  const Rows rows = synthetic.rows();
  Buffer result = FEDAGG_TRY(Buffer::Allocate(rows.columns * SizeOf(rows.dtype)));
  std::ranges::fill(result.bytes(), std::byte{0});  // Otherwise its pages would count as scratch.
  std::byte* const out = result.bytes().data();
  const size_t pairs = rows.count() * (rows.count() - 1) / 2;
  const double products = static_cast<double>(pairs) * static_cast<double>(rows.columns);
  const double products_timed = std::min(products, 4e9);

  Timings timings;
  timings.rules.resize(cases.size());
  for (size_t run = 0; run <= repeats; ++run) {
    for (const size_t streams : {1, 2, 4, 8}) {
      timings.read_seconds = std::min(timings.read_seconds, Time([&] { ReadOnce(rows, streams); }));
    }
    const double fma_seconds = Time([&] { MultiplyAdd(products_timed); });
    timings.fma_seconds =
        std::min(timings.fma_seconds, fma_seconds * products / std::max(products_timed, 1.0));

    for (size_t i = 0; i < cases.size(); ++i) {
      if (!cases[i].pipeline.ok()) continue;
      RuleTiming& timing = timings.rules[i];
      PipelineRunner runner(*cases[i].pipeline, backend);
      const RawRound round = cases[i].RoundOf(synthetic);
      Result<FilteredResult> done = FilteredResult{};
      const auto aggregate = [&] { done = AggregateFinite(runner, round, {&out, 1}); };
      if (run == 0) {
        timing.scratch_bytes = PeakMemoryGrowth(aggregate);
      } else {
        timing.seconds = std::min(timing.seconds, Time(aggregate));
      }
      FEDAGG_TRY(std::move(done).In(cases[i].rule));
    }
  }
  return timings;
}

}  // namespace fedagg::bench
