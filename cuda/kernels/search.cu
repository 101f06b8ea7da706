// Finding a value that is not finite: a plain reduction, and so Thrust's.

#include <thrust/execution_policy.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system_error.h>
#include <thrust/transform_reduce.h>

#include <cmath>
#include <new>

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

// Thrust would otherwise call cudaMalloc and cudaFree for each search.
struct ScratchAllocator {
  using value_type = char;

  char* allocate(std::ptrdiff_t bytes) {
    const size_t start = used;
    used += BlocksFor(bytes, kAlignment) * kAlignment;
    if (used > kSearchScratchBytes) throw std::bad_alloc();
    return scratch + start;
  }
  void deallocate(char*, size_t) {}

  static constexpr size_t kAlignment = 256;
  char* scratch;
  size_t used = 0;
};

template <typename T>
struct Examine {
  __host__ __device__ Finding operator()(size_t column) const {
    const auto value = static_cast<Real<T>>(static_cast<const T*>(tile.rows[0])[column]);
    return {std::isfinite(value) ? tile.columns : column, std::isnan(value) ? 1U : 0U};
  }

  DeviceTile tile;
};

struct Earlier {
  __host__ __device__ Finding operator()(Finding a, Finding b) const {
    return a.column < b.column ? a : b;
  }
};

}  // namespace

cudaError_t FindNotFinite(cudaStream_t stream, DeviceTile tile, void* scratch, Finding& finding) {
  ScratchAllocator allocator{static_cast<char*>(scratch)};
  const thrust::counting_iterator<size_t> first(0);
  const thrust::counting_iterator<size_t> end(tile.columns);
  try {
    finding = WithElementType(tile.dtype, [&]<typename T>(T) {
      return thrust::transform_reduce(thrust::cuda::par(allocator).on(stream), first, end,
                                      Examine<T>{tile}, Finding{tile.columns, 0}, Earlier{});
    });
  } catch (const thrust::system_error& error) {
    return static_cast<cudaError_t>(error.code().value());
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }
  return cudaSuccess;
}

}  // namespace fedagg::cuda
