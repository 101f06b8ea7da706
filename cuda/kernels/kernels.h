#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "core/tensor/dtype.h"

// Each function queues kernels on `stream` and returns at once. Every pointer is to device memory.
namespace fedagg::cuda {

// Some columns, at least one, of some rows of floats. Row i starts `i * pitch` elements in.
struct DeviceTile {
  DType dtype;
  const void* values;
  size_t rows;
  size_t columns;
  size_t pitch;
};

// out = the weighted sum of the rows, over `divisor`.
cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    void* out);

// sums += weight * the first row.
cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight, double* sums);

// out = sums / divisor, as `dtype`.
cudaError_t Divide(cudaStream_t stream, const double* sums, size_t columns, double divisor,
                   DType dtype, void* out);

// out = the mean of `count` ranks of each column, from rank `first`.
cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, size_t first, size_t count,
                        void* out);

// centred = each row less `centre`, as doubles, padded with zeros to `width` columns.
cudaError_t Centre(cudaStream_t stream, DeviceTile tile, const void* centre, size_t width,
                   double* centred);

// Adds the tile's squared distances to `totals`, an n x n matrix, at [i * n + j] for j < i. `grams`
// holds `chunks` n x n matrices whose sum is the Gram matrix of the centred rows, and is
// overwritten.
cudaError_t AddDistances(cudaStream_t stream, DeviceTile tile, double* grams, size_t chunks,
                         double* totals);

}  // namespace fedagg::cuda
