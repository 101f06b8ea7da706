#include "cuda/gram.h"

#include <algorithm>
#include <cmath>

#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {
namespace {

// Describes a sum over the columns. `add` adds one tile to the totals of its slot.
struct Summation {
  size_t entries;  // The number of doubles in the totals.
  size_t column_step = kColumnStep;
  std::function<size_t(const Device&, size_t positions)> scratch_bytes;
  std::function<Status(const TileWork&, double* scratch, double* totals)> add;
};

// The result is valid until the slots are used again.
Result<std::span<const double>> SumOverSlots(Engine& engine, RowSegments segments,
                                             const Mixing* mixing, const Summation& summation) {
  const size_t bytes = summation.entries * sizeof(double);
  std::vector<const StreamSlot*> used;
  const auto clear_once = [&](StreamSlot& slot) -> Status {
    if (std::ranges::count(used, &slot) > 0) return {};
    used.push_back(&slot);
    slot.busy = true;
    return Check(cudaMemsetAsync(slot.totals.device.data(), 0, bytes, slot.stream.get()),
                 "clearing the sums");
  };
  const auto prepare = [&](StreamSlot& slot, const Device& device, size_t max_positions) -> Status {
    FEDAGG_TRY(slot.totals.device.Reserve(bytes, "the sums"));
    return slot.scratch.Reserve(summation.scratch_bytes(device, max_positions), "partial sums");
  };
  const auto work = [&](const TileWork& tile_work) -> Status {
    FEDAGG_TRY(clear_once(tile_work.slot));
    return summation.add(tile_work, tile_work.slot.scratch.data<double>(),
                         tile_work.slot.totals.device.data<double>());
  };
  // A device with no columns still takes part in the all-reduce.
  for (Device& device : engine.devices) {
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(device.slots.front().totals.Reserve(bytes, "the sums"));
  }
  FEDAGG_TRY(Run(engine, {.segments = segments,
                          .mixing = mixing,
                          .column_step = summation.column_step,
                          .leaves_work_queued = true,
                          .prepare = prepare,
                          .work = work}));

  for (Device& device : engine.devices) {
    auto& [first, second] = device.slots;
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(clear_once(first));
    if (std::ranges::count(used, &second) == 0) continue;
    FEDAGG_TRY(second.Wait());
    first.busy = true;
    FEDAGG_TRY(Check(AddParts(first.stream.get(), second.totals.device.data<double>(),
                              summation.entries, 1, first.totals.device.data<double>()),
                     "adding the lanes' sums"));
  }
  return engine.all_reduce->SumTotals(summation.entries);
}

Result<std::vector<double>> Sum(Engine& engine, RowSegments segments, const Mixing* mixing,
                                const Summation& summation) {
  const auto totals =
      FEDAGG_TRY(WaitIfFailed(engine.devices, SumOverSlots(engine, segments, mixing, summation)));
  return std::vector(totals.begin(), totals.end());
}

enum class Precision { kFloat32, kFloat64 };

Summation GramSummation(size_t n, size_t run_columns, Precision precision) {
  const auto settings = [=](const Device& device) {
    return GramSettings{static_cast<unsigned>(run_columns), precision == Precision::kFloat64,
                        device.multiprocessors()};
  };
  return {.entries = n * (n + 1) / 2,
          .column_step = run_columns,
          .scratch_bytes =
              [=](const Device& device, size_t positions) {
                return GramScratchBytes(n, positions, settings(device));
              },
          .add =
              [=](const TileWork& tile_work, double* scratch, double* totals) {
                return Check(AddGram(tile_work.stream(), tile_work.tile, settings(tile_work.device),
                                     scratch, totals),
                             "multiplying the updates");
              }};
}

Summation NormsSummation(size_t n) {
  return {.entries = n,
          .scratch_bytes =
              [=](const Device& device, size_t positions) {
                return NormsScratchBytes(n, positions, device.multiprocessors());
              },
          .add =
              [](const TileWork& tile_work, double* scratch, double* totals) {
                return Check(AddNorms(tile_work.stream(), tile_work.tile,
                                      tile_work.device.multiprocessors(), scratch, totals),
                             "measuring the updates");
              }};
}

// Whether any product overflowed or underflowed in float32. A diagonal entry that is tiny or not
// finite suggests that. But such an entry may also be correct, for example for a row that equals
// the centre. So norms computed in float64 decide.
Result<bool> IsOutsideFloat32Range(Engine& engine, RowSegments segments, const Mixing* mixing,
                                   std::span<const double> triangle, size_t n) {
  constexpr double kMinSafeSquare = 1e-25;
  std::vector<double> norms;
  for (size_t i = 0; i < n; ++i) {
    const double square = triangle[i * (i + 3) / 2];
    if (std::isfinite(square) && square >= kMinSafeSquare) continue;
    if (norms.empty()) norms = FEDAGG_TRY(Sum(engine, segments, mixing, NormsSummation(n)));
    if (std::isfinite(norms[i]) && norms[i] != 0) return true;
  }
  return false;
}

}  // namespace

Status AddGram(Engine& engine, RowSegments segments, const Mixing* mixing, SymmetricMatrix& sums) {
  const size_t n = sums.size();
  if (n == 0) return {};
  const size_t run = engine.devices.front().limits().run_columns;
  auto triangle =
      FEDAGG_TRY(Sum(engine, segments, mixing, GramSummation(n, run, Precision::kFloat32)));
  if (FEDAGG_TRY(IsOutsideFloat32Range(engine, segments, mixing, triangle, n))) {
    triangle =
        FEDAGG_TRY(Sum(engine, segments, mixing, GramSummation(n, run, Precision::kFloat64)));
  }
  std::transform(triangle.begin(), triangle.end(), sums.row(0), sums.row(0), std::plus());
  return {};
}

Status AddNorms(Engine& engine, RowSegments segments, const Mixing* mixing,
                std::span<double> sums) {
  if (sums.empty()) return {};
  const auto squares = FEDAGG_TRY(Sum(engine, segments, mixing, NormsSummation(sums.size())));
  std::ranges::transform(squares, sums, sums.begin(), std::plus());
  return {};
}

}  // namespace fedagg::cuda
