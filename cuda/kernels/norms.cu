// Computes squared distances from a centre, and adds partial sums. Both use float64, in which the
// square of a float32 value cannot overflow or underflow.

#include <algorithm>

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

constexpr unsigned kBlocksPerMultiprocessor = 4;

// One warp handles one part of one row. Neighbouring warps take different rows of the same part, so
// their loads of the centre hit the cache.
template <typename T>
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    NormsKernel(DeviceTile tile, size_t parts, double* squares) {
  constexpr unsigned kWarpColumns = kWarpThreads * kPackColumns<T>;
  const size_t n = tile.count - 1;
  const size_t warp = ItemIndex() / kWarpThreads;
  if (warp >= n * parts) return;
  const size_t row = warp % n;
  double sum = 0;
  for (size_t position = warp / n * kSegmentStep; position < tile.positions;
       position += parts * kSegmentStep) {
    const ColumnRef first = Locate(tile, static_cast<unsigned>(position))
                                .Plus(threadIdx.x % kWarpThreads * kPackColumns<T>);
    constexpr unsigned kBatch = 4;
    for (unsigned done = 0; done < kSegmentStep; done += kBatch * kWarpColumns) {
      // The last pack of the batch decides whether all of them can be vector loads.
      WithReader<T>(first.Plus(done + (kBatch - 1) * kWarpColumns), [&]<typename Reader>(Reader) {
        std::array<Pack<T>, kBatch> packs;
        std::array<Pack<T>, kBatch> centres;
#pragma unroll
        for (unsigned i = 0; i < kBatch; ++i) {
          const ColumnRef ref = first.Plus(done + i * kWarpColumns);
          packs[i] = Reader{ref}(row);
          centres[i] = Reader{ref}(n);
        }
#pragma unroll
        for (unsigned i = 0; i < kBatch; ++i) {
#pragma unroll
          for (unsigned k = 0; k < kPackColumns<T>; ++k) {
            const double difference = double{packs[i][k]} - centres[i][k];
            sum += difference * difference;
          }
        }
      });
    }
  }
  sum = SumOfLanes<kWarpThreads>(sum);
  if (threadIdx.x % kWarpThreads == 0) squares[warp] = sum;
}

__global__ void AddPartsKernel(const double* values, size_t entries, size_t parts, double* totals) {
  const size_t entry = ItemIndex();
  if (entry >= entries) return;
  double sum = 0;
#pragma unroll 16
  for (size_t part = 0; part < parts; ++part) sum += values[part * entries + entry];
  totals[entry] += sum;
}

// Chooses the largest number of parts for which all the warps can run at once.
size_t PartsFor(size_t n, size_t positions, size_t multiprocessors) {
  const size_t warps = multiprocessors * kBlocksPerMultiprocessor * kBlockThreads / kWarpThreads;
  return std::clamp<size_t>(warps / n, 1, BlocksFor(positions, kSegmentStep));
}

}  // namespace

size_t NormsScratchBytes(size_t n, size_t positions, size_t multiprocessors) {
  return PartsFor(n, positions, multiprocessors) * n * sizeof(double);
}

cudaError_t AddNorms(cudaStream_t stream, DeviceTile tile, size_t multiprocessors, double* scratch,
                     double* squares) {
  const size_t n = tile.count - 1;
  const size_t parts = PartsFor(n, tile.positions, multiprocessors);
  const cudaError_t error = WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksFor(n * parts * kWarpThreads)}, NormsKernel<T>, tile, parts,
                  scratch);
  });
  return error != cudaSuccess ? error : AddParts(stream, scratch, n, parts, squares);
}

cudaError_t AddParts(cudaStream_t stream, const double* values, size_t entries, size_t parts,
                     double* totals) {
  return Launch(stream, {BlocksFor(entries)}, AddPartsKernel, values, entries, parts, totals);
}

}  // namespace fedagg::cuda
