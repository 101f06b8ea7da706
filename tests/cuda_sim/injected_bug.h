#pragma once

#include <gtest/gtest.h>

#include "cuda/resources.h"
#include "tests/cuda_sim/device_builtins.h"
#include "tests/cuda_sim/simulator.h"

// A fixture for tests that inject bugs into kernels, to check that the simulator catches them.
namespace fedagg::sim {

inline constexpr unsigned kThreads = 40;

class InjectedBug : public testing::Test {
 protected:
  InjectedBug() {
    Configure({});
    cudaSetDevice(0);
    stream = *cuda::NewStream();
    FEDAGG_CHECK(memory.Reserve(kThreads * sizeof(int), "a test").ok());
  }

  cudaError_t Queue(void (*kernel)(int*), int* argument, unsigned threads = kThreads) {
    const cudaLaunchConfig_t config{.gridDim = 1,
                                    .blockDim = threads,
                                    .dynamicSmemBytes = kThreads * sizeof(int),
                                    .stream = stream.get()};
    return cudaLaunchKernelEx(&config, kernel, argument);
  }

  // Returns the first element of the device memory, downloaded on the stream `through`.
  int Read(const cuda::Stream& through) const {
    FEDAGG_CHECK(memory.Download(sizeof(int), through.get()).ok());
    cudaStreamSynchronize(through.get());
    return *memory.host.data<int>();
  }

  int Run(void (*kernel)(int*), unsigned threads = kThreads) {
    EXPECT_EQ(Queue(kernel, memory.device.data<int>(), threads), cudaSuccess);
    return Read(stream);
  }

  cuda::Stream stream;
  cuda::HostDeviceBuffer memory;
};

// Thread 0 reads the 7 that the last thread wrote. Without the barrier, this is a race.
template <bool kBarrier>
void ReadNeighbour(int* out) {
  int* const cells = static_cast<int*>(SharedMemory());
  cells[threadIdx.x] = 7;
  if (kBarrier) __syncthreads();
  out[threadIdx.x] = cells[kThreads - 1 - threadIdx.x];
}

}  // namespace fedagg::sim
