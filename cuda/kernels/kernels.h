#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

// Not backend.h, since nvcc cannot compile fmt 9.
#include "core/backend/rows.h"
#include "core/backend/step.h"
#include "core/backend/window.h"

// Each function queues kernels on `stream`, and unless it says otherwise returns at once. Every
// pointer is to the memory of the current device.
namespace fedagg::cuda {

// What a thread loads at once.
inline constexpr size_t kPackBytes = 16;

// Keeps the blocks of any launch within CUDA's limit.
inline constexpr size_t kMostTileColumns = size_t{1} << 30;

// Some columns, at least one, of some rows of floats, each of which may lie anywhere.
struct DeviceTile {
  DType dtype;
  const void* const* rows;
  size_t count;
  size_t columns;
  bool aligned;  // Every row starts on a multiple of kPackBytes.
};

// Where a result goes, rounded once.
struct DeviceRow {
  DType dtype;
  void* values;
};

// out = the weighted sum of the rows, over `divisor`.
cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    DeviceRow out);

// sums += weight * the first row.
cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight, double* sums);

// out = sums / divisor.
cudaError_t Divide(cudaStream_t stream, const double* sums, size_t columns, double divisor,
                   DeviceRow out);

// Mix i has the terms from starts[i] up to starts[i + 1].
struct DeviceMixes {
  const size_t* starts;
  const Term* terms;
  size_t count;
};

// Fills `mixed` with a row of RealOf(dtype) per mix, `pitch` elements apart: whole packs.
cudaError_t MixRows(cudaStream_t stream, DeviceTile tile, DeviceMixes mixes, size_t pitch,
                    void* mixed);

// Columns too long for shared memory are sorted in `scratch`, which needs this many bytes for each,
// with their number rounded up to a multiple of 8. For shorter ones this is zero.
size_t SortingScratchPerColumn(DType dtype, size_t rows);
cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, Window window, void* scratch,
                        DeviceRow out);

// The next three subtract the tile's last row from the n others. Since atomic additions would come
// in no fixed order, sums are left in `parts`, each of which covers some of the columns.

// A part is an n x n matrix, of which the lower triangle is written. It covers at least so many
// columns, unless it is the last.
inline constexpr size_t kMostFusedGramRows = 32;
inline constexpr size_t kFusedGramColumns = 160;
inline constexpr size_t kFusedGramBlocksPerMultiprocessor = 3;
cudaError_t FusedGram(cudaStream_t stream, DeviceTile tile, size_t parts, double* matrices);

// A part is n squared lengths.
cudaError_t Norms(cudaStream_t stream, DeviceTile tile, size_t parts, double* squares);

// The differences themselves, padded with zeros to `width` columns, a multiple of 8.
cudaError_t Centre(cudaStream_t stream, DeviceTile tile, size_t width, double* centred);

// totals += each of `parts` arrays of `entries` values.
cudaError_t AddParts(cudaStream_t stream, const double* values, size_t entries, size_t parts,
                     double* totals);

// The same for n x n matrices, whose lower triangles `totals` holds row after row.
cudaError_t AddTriangles(cudaStream_t stream, const double* matrices, size_t n, size_t parts,
                         double* totals);

// The tile's rows are the reference and the aggregate. The moments hold RealOf(dtype).
cudaError_t Step(cudaStream_t stream, DeviceTile tile, const StepSettings& settings,
                 MomentRows<std::byte> before, MomentRows<std::byte> after, DeviceRow out);

// Of the first value in a row that is not finite. If there is none, `column` is past the last.
struct Finding {
  size_t column;
  size_t is_nan;  // A bool would leave padding, for Thrust to copy unwritten.
};

// Searches the first row, and waits for the answer, which goes to host memory.
inline constexpr size_t kSearchScratchBytes = size_t{1} << 20;
cudaError_t FindNotFinite(cudaStream_t stream, DeviceTile tile, void* scratch, Finding& finding);

}  // namespace fedagg::cuda
