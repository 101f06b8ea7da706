// Does many small copies in one launch, with one block for each copy.

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/launch.cuh"

namespace fedagg::cuda {
namespace {

__global__ void CopyKernel(const ByteCopy* copies) {
  const ByteCopy copy = copies[blockIdx.x];
  for (size_t i = threadIdx.x; i < copy.size; i += kBlockThreads) copy.to[i] = copy.from[i];
}

}  // namespace

cudaError_t CopyEach(cudaStream_t stream, const ByteCopy* copies, size_t count) {
  return Launch(stream, {count}, CopyKernel, copies);
}

}  // namespace fedagg::cuda
