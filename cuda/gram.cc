#include "cuda/gram.h"

#include <algorithm>

#include "core/base/buffer.h"

namespace fedagg::cuda {
namespace {

// A way to sum over the columns. A tile is summed in parts, enough to keep the GPU busy, which
// `add` then adds to its lane's totals.
struct Summation {
  size_t entries;           // In the totals.
  size_t entries_per_part;  // In the lane's parts.
  size_t scratch_per_column = 0;
  std::function<size_t(const Device&, size_t columns)> parts;  // Never fewer for more columns.
  std::function<Status(const Piece&, size_t parts)> add;
};

// Queues the clearing of a lane's totals, unless `cleared` says that it has been.
Status ClearOnce(Lane& lane, size_t entries, std::vector<const Lane*>& cleared) {
  if (std::ranges::count(cleared, &lane) > 0) return {};
  cleared.push_back(&lane);
  lane.busy = true;
  return Check(
      cudaMemsetAsync(lane.totals.device.data(), 0, entries * sizeof(double), lane.stream.get()),
      "clearing the sums");
}

Result<std::span<const double>> SumOverLanes(Engine& engine, const MixedRows& rows,
                                             const Summation& how) {
  const size_t bytes = how.entries * sizeof(double);
  const auto prepare = [&](Lane& lane, const Device& device, size_t most_columns) -> Status {
    FEDAGG_TRY(lane.totals.device.Reserve(bytes, "the sums"));
    return lane.parts.Reserve(
        how.parts(device, most_columns) * how.entries_per_part * sizeof(double), "partial sums");
  };
  std::vector<const Lane*> used;
  const auto work = [&](const Piece& piece) -> Status {
    FEDAGG_TRY(ClearOnce(piece.lane, how.entries, used));
    return how.add(piece, how.parts(engine.devices[piece.shard], piece.columns.size()));
  };
  // A device with no columns still takes part in the all-reduce.
  for (Device& device : engine.devices) {
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(device.lanes.front().totals.Reserve(bytes, "the sums"));
  }
  FEDAGG_TRY(engine.Run({.rows = rows,
                         .scratch_per_column = how.scratch_per_column,
                         .prepare = prepare,
                         .work = work}));

  for (Device& device : engine.devices) {
    auto& [first, second] = device.lanes;
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(ClearOnce(first, how.entries, used));
    if (std::ranges::count(used, &second) == 0) continue;
    first.busy = true;
    FEDAGG_TRY(Check(AddParts(first.stream.get(), second.totals.device.data<double>(), how.entries,
                              1, first.totals.device.data<double>()),
                     "adding the lanes' sums"));
  }
  return engine.all_reduce->SumTotals(how.entries);
}

Status AddSums(Engine& engine, const MixedRows& rows, const Summation& how, double* sums) {
  const auto totals = FEDAGG_TRY(Settled(engine.devices, SumOverLanes(engine, rows, how)));
  std::transform(totals.begin(), totals.end(), sums, sums, std::plus());
  return {};
}

Status AddMatrices(const Piece& piece, size_t parts) {
  return Check(AddTriangles(piece.stream(), piece.lane.parts.data<double>(), piece.tile.count - 1,
                            parts, piece.lane.totals.device.data<double>()),
               "summing products");
}

Summation FusedProducts(size_t n) {
  return {.entries = n * (n + 1) / 2,
          .entries_per_part = n * n,
          .parts =
              [](const Device& device, size_t columns) {
                return std::min(kFusedGramBlocksPerMultiprocessor * device.multiprocessors(),
                                CeilDiv(columns, kFusedGramColumns));
              },
          .add = [](const Piece& piece, size_t parts) -> Status {
            FEDAGG_TRY(
                Check(FusedGram(piece.stream(), piece.tile, parts, piece.lane.parts.data<double>()),
                      "multiplying the updates"));
            return AddMatrices(piece, parts);
          }};
}

// To cuBLAS, which is column-major, each row is a column: the product is A^T A. Each of the batch
// has the same `depth`, a multiple of kColumnStep, so parts that would hold only padding are left
// out. What padding remains is less than a part.
Status MultiplyWithBlas(const Piece& piece, size_t most_parts) {
  const size_t n = piece.tile.count - 1;
  const size_t depth = RoundUp(CeilDiv(piece.tile.columns, most_parts), kColumnStep);
  const size_t parts = CeilDiv(piece.tile.columns, depth);
  auto* const centred = piece.lane.scratch.data<double>();
  FEDAGG_TRY(
      Check(Centre(piece.stream(), piece.tile, parts * depth, centred), "centring the updates"));

  const double one = 1;
  const double zero = 0;
  const auto order = static_cast<int>(n);
  const auto k = static_cast<int>(depth);
  const auto leading = static_cast<int>(parts * depth);
  FEDAGG_TRY(Check(cublasDgemmStridedBatched(piece.lane.blas.get(), CUBLAS_OP_T, CUBLAS_OP_N, order,
                                             order, k, &one, centred, leading, k, centred, leading,
                                             k, &zero, piece.lane.parts.data<double>(), order,
                                             static_cast<int64_t>(n * n), static_cast<int>(parts)),
                   "multiplying the updates"));
  return AddMatrices(piece, parts);
}

// A product of few rows has few outputs, which would leave most of the GPU idle. So the columns are
// cut into parts that are multiplied as a batch, as far as a few million outputs allow.
Summation BlasProducts(size_t n) {
  constexpr size_t kLeastDepth = 256;
  constexpr size_t kMostOutputs = size_t{1} << 21;
  return {.entries = n * (n + 1) / 2,
          .entries_per_part = n * n,
          .scratch_per_column = 2 * n * sizeof(double),  // With room for the padding.
          .parts =
              [=](const Device&, size_t columns) {
                return std::clamp<size_t>(kMostOutputs / (n * n), 1, CeilDiv(columns, kLeastDepth));
              },
          .add = MultiplyWithBlas};
}

Summation Squares(size_t n) {
  constexpr size_t kWarpsPerMultiprocessor = 48;
  constexpr size_t kLeastColumns = 1024;
  return {.entries = n,
          .entries_per_part = n,
          .parts =
              [=](const Device& device, size_t columns) {
                return std::min(CeilDiv(kWarpsPerMultiprocessor * device.multiprocessors(), n),
                                CeilDiv(columns, kLeastColumns));
              },
          .add = [=](const Piece& piece, size_t parts) -> Status {
            auto* const squares = piece.lane.parts.data<double>();
            FEDAGG_TRY(
                Check(Norms(piece.stream(), piece.tile, parts, squares), "measuring the updates"));
            return Check(AddParts(piece.stream(), squares, n, parts,
                                  piece.lane.totals.device.data<double>()),
                         "summing squares");
          }};
}

}  // namespace

Status AddGram(Engine& engine, const MixedRows& rows, SymmetricMatrix& sums) {
  const size_t n = sums.size();
  if (n == 0) return {};
  return AddSums(engine, rows, n <= kMostFusedGramRows ? FusedProducts(n) : BlasProducts(n),
                 sums.row(0));
}

Status AddNorms(Engine& engine, const MixedRows& rows, std::span<double> sums) {
  return sums.empty() ? Status() : AddSums(engine, rows, Squares(sums.size()), sums.data());
}

}  // namespace fedagg::cuda
