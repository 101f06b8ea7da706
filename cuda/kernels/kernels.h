#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>

// This does not include backend.h, because nvcc cannot compile fmt 9.
#include "core/backend/byte_copy.h"
#include "core/backend/rows.h"
#include "core/backend/step.h"
#include "core/backend/window.h"

// The host's interface to the kernels. Each launch function queues kernels on `stream` and returns
// at once. Every pointer must be to memory that the current device can access.
namespace fedagg::cuda {

// A pack is the bytes of a row that a thread loads at once.
inline constexpr size_t kPackBytes = 16;

// A kernel numbers the columns of all its segments in one range of positions. Each segment starts
// at a multiple of this step, so that no block has columns of two segments.
inline constexpr unsigned kSegmentStep = 1024;

// This limit lets kernels count positions in 32 bits, and keeps the number of blocks in a launch
// within CUDA's limit.
inline constexpr size_t kMaxPositions = size_t{1} << 30;

// A non-empty range of columns of one array of the model.
struct DeviceSegment {
  unsigned position;  // The position of the first column.
  unsigned columns;
  void* out;         // Where the result of the first column goes.
  uint64_t aligned;  // Not zero if every row starts on a multiple of kPackBytes.
};

// The input of one launch: a table of segments, sorted by position. Each segment has `count` rows
// of floats, and each row may be at any address.
struct DeviceTile {
  DType dtype;
  const DeviceSegment* segments;
  unsigned segment_count;
  const void* const* rows;  // The first segment's rows, then the second segment's, and so on.
  unsigned count;
  unsigned positions;  // The position after the last segment's last column.
};

// Results are rounded once to `dtype`. A result that is not finite sets *not_finite to 1.
struct DeviceOutput {
  DType dtype;
  int* not_finite;
};

// Computes out = sum(weights[i] * row i) / divisor.
cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    DeviceOutput out);

// Computes sums += weight * update. The tile's two rows are the update and the float64 sums.
cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight);

// Computes out = sums / divisor. The tile's only row is the float64 sums.
cudaError_t Divide(cudaStream_t stream, DeviceTile tile, double divisor, DeviceOutput out);

// Takes an optimiser step. The tile's rows are the reference, the aggregate, the two moments to
// write, and the two moments to read. The moments have the dtype RealOf(dtype). The first step has
// no moments to read.
cudaError_t Step(cudaStream_t stream, DeviceTile tile, const StepSettings& settings,
                 DeviceOutput out);

// Mixes are made in groups, so that a value is loaded and converted once for the whole group.
inline constexpr unsigned kGroupMixes = 4;

// What one row adds to the mixes of a group.
struct GroupTerm {
  unsigned row;
  unsigned used;  // A bit for each mix that has this row.
  std::array<double, kGroupMixes> weights;
};

// Group i has the terms from starts[i] up to starts[i + 1].
struct DeviceMixes {
  const size_t* starts;
  const GroupTerm* terms;
  unsigned count;  // The number of mixes.
};

// For each mix, writes a row of RealOf(dtype) to each segment's `out`, in whole packs. The rows are
// `pitch` elements apart.
cudaError_t MixRows(cudaStream_t stream, DeviceTile tile, DeviceMixes mixes, size_t pitch);

// Columns that are too long for shared memory are sorted in scratch memory. Returns the bytes of
// scratch that each block needs, or zero for shorter columns. OrderedMean needs enough scratch for
// at least one block.
size_t SortingScratchPerBlock(size_t rows);
struct DeviceScratch {
  void* memory;
  size_t bytes;
};
cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, Window window, DeviceScratch scratch,
                        DeviceOutput out);

// AddGram and AddNorms subtract the tile's last row from the other n rows. Additions from many
// blocks would happen in no fixed order. So the blocks write their sums to `scratch`, and a second
// kernel adds them. Scratch that is enough for a tile is also enough for a tile with fewer
// positions.

struct GramSettings {
  // Sums within a run of this many columns are in float32. Segments must start at multiples of it.
  unsigned run_columns;
  bool in_float64;  // Uses float64 within a run too. Float64 rows always do.
  size_t multiprocessors;
};

// AddGram adds to the lower triangle of an n x n matrix, which is stored row by row.
size_t GramScratchBytes(size_t n, size_t positions, GramSettings settings);
cudaError_t AddGram(cudaStream_t stream, DeviceTile tile, GramSettings settings, double* scratch,
                    double* triangle);

// AddNorms adds to n squared norms. It computes only in float64.
size_t NormsScratchBytes(size_t n, size_t positions, size_t multiprocessors);
cudaError_t AddNorms(cudaStream_t stream, DeviceTile tile, size_t multiprocessors, double* scratch,
                     double* squares);

// `values` holds `parts` arrays of `entries` values. Adds each of these arrays to `totals`.
cudaError_t AddParts(cudaStream_t stream, const double* values, size_t entries, size_t parts,
                     double* totals);

// FindNotFinite searches the first row for NaNs and infinities. The code of such a value is twice
// its position, plus one for a NaN. The kernel lowers *code to the smallest code that it finds.
using NotFiniteCode = unsigned long long;  // NOLINT(google-runtime-int): atomicMin needs it.
cudaError_t FindNotFinite(cudaStream_t stream, DeviceTile tile, NotFiniteCode* code);

// Does many small copies in one launch. They need no alignment.
cudaError_t CopyEach(cudaStream_t stream, const ByteCopy* copies, size_t count);

}  // namespace fedagg::cuda
