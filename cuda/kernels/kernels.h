#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>

// Not backend.h, since nvcc cannot compile fmt 9.
#include "core/backend/byte_copy.h"
#include "core/backend/rows.h"
#include "core/backend/step.h"
#include "core/backend/window.h"

// Each function queues kernels on `stream`, and returns at once. Every pointer is to memory that
// the current device can reach.
namespace fedagg::cuda {

// What a thread loads at once.
inline constexpr size_t kPackBytes = 16;

// A kernel numbers the columns of all its segments in one range of positions. Each segment starts
// at a multiple of this, so that no block has columns of two segments.
inline constexpr unsigned kSegmentStep = 1024;

// Lets kernels count positions in 32 bits, and keeps the blocks of a launch within CUDA's limit.
inline constexpr size_t kMaxPositions = size_t{1} << 30;

// Some columns, at least one, of one array of the model.
struct DeviceSegment {
  unsigned position;  // Of its first column.
  unsigned columns;
  void* out;         // Where the result of its first column goes.
  uint64_t aligned;  // Not zero if every row starts on a multiple of kPackBytes.
};

// The input of one launch: a table of segments in order of position, each with `count` rows of
// floats. A row may lie anywhere.
struct DeviceTile {
  DType dtype;
  const DeviceSegment* segments;
  unsigned segment_count;
  const void* const* rows;  // The first segment's, then the second segment's, and so on.
  unsigned count;
  unsigned positions;  // Up to the end of the last segment.
};

// Results are rounded once to `dtype`. If one is not finite, `not_finite` is set to 1.
struct DeviceOutput {
  DType dtype;
  int* not_finite;
};

// out = the weighted sum of the rows, over `divisor`.
cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    DeviceOutput out);

// The tile's rows are an update and its float64 sums. sums += weight * update.
cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight);

// The tile's row is float64 sums. out = sums / divisor.
cudaError_t Divide(cudaStream_t stream, DeviceTile tile, double divisor, DeviceOutput out);

// The tile's rows are the reference, the aggregate, the two moments to write, and the two moments
// to read. The moments hold RealOf(dtype). The first step has none to read.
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
  unsigned count;  // Of mixes.
};

// Writes a row of RealOf(dtype) per mix to each segment's `out`, in whole packs. The rows lie
// `pitch` elements apart.
cudaError_t MixRows(cudaStream_t stream, DeviceTile tile, DeviceMixes mixes, size_t pitch);

// Columns that are too long for shared memory are sorted in scratch. Each block needs this many
// bytes of it, and there must be enough for one. For shorter columns this is zero.
size_t SortingScratchPerBlock(size_t rows);
struct DeviceScratch {
  void* memory;
  size_t bytes;
};
cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, Window window, DeviceScratch scratch,
                        DeviceOutput out);

// AddGram and AddNorms subtract the tile's last row from the n others. Additions from many blocks
// would come in no fixed order, so blocks leave their sums in `scratch`, and a second kernel adds
// them. The scratch that a tile needs is never less for more positions.

struct GramSettings {
  // Segments must start at multiples of this. Sums within a run are taken in float32.
  unsigned run_columns;
  bool in_float64;  // Takes those sums in float64 too, as is always done for float64 rows.
  size_t multiprocessors;
};

// Adds to the lower triangle of an n x n matrix, which is stored row after row.
size_t GramScratchBytes(size_t n, size_t positions, GramSettings settings);
cudaError_t AddGram(cudaStream_t stream, DeviceTile tile, GramSettings settings, double* scratch,
                    double* triangle);

// Adds to n squared lengths, all in float64.
size_t NormsScratchBytes(size_t n, size_t positions, size_t multiprocessors);
cudaError_t AddNorms(cudaStream_t stream, DeviceTile tile, size_t multiprocessors, double* scratch,
                     double* squares);

// totals += each of `parts` arrays of `entries` values.
cudaError_t AddParts(cudaStream_t stream, const double* values, size_t entries, size_t parts,
                     double* totals);

// Searches the first row for values that are not finite. Each lowers `finding` to twice its
// position, plus one if it is NaN.
using NotFiniteCode =
    unsigned long long;  // NOLINT(google-runtime-int): the type that atomicMin takes.
cudaError_t FindNotFinite(cudaStream_t stream, DeviceTile tile, NotFiniteCode* code);

// For many small pieces, at any alignment.
cudaError_t CopyEach(cudaStream_t stream, const ByteCopy* copies, size_t count);

}  // namespace fedagg::cuda
