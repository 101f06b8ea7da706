// Planted bugs: the simulator is only worth something if it catches them.

#include <gtest/gtest.h>

#include "cuda/resources.h"
#include "tests/cuda_sim/device_builtins.h"
#include "tests/cuda_sim/simulator.h"

namespace fedagg::sim {
namespace {

constexpr unsigned kThreads = 40;

class Simulator : public testing::Test {
 protected:
  Simulator() { FEDAGG_CHECK(memory.Reserve(kThreads * sizeof(int), "a test").ok()); }

  cudaError_t Queue(void (*kernel)(int*), int* argument, unsigned threads = kThreads) {
    const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = threads, .stream = stream.get()};
    return cudaLaunchKernelEx(&config, kernel, argument);
  }

  // The first element of device memory, read through `through`.
  int Read(const cuda::Stream& through) const {
    FEDAGG_CHECK(memory.Download(sizeof(int), through.get()).ok());
    cudaStreamSynchronize(through.get());
    return *memory.host.data<int>();
  }

  int Run(void (*kernel)(int*), unsigned threads = kThreads) {
    EXPECT_EQ(Queue(kernel, memory.device.data<int>(), threads), cudaSuccess);
    return Read(stream);
  }

  cuda::Stream stream = *cuda::NewStream();
  cuda::MirroredMemory memory;
};

void Fill(int* out) { out[threadIdx.x] = 7; }

template <bool kBarrier>
void ReadNeighbour(int* out) {
  __shared__ int cells[kThreads];
  cells[threadIdx.x] = 7;
  if (kBarrier) __syncthreads();
  out[threadIdx.x] = cells[kThreads - 1 - threadIdx.x];
}

TEST_F(Simulator, ABarrierOrdersThreadsUnderEitherSchedule) {
  for (const Schedule schedule : {Schedule::kEverythingReversed, Schedule::kOnlyWhatIsAwaited}) {
    SetSchedule(schedule);
    EXPECT_EQ(Run(ReadNeighbour<true>), 7);
  }
}

TEST_F(Simulator, AMissingBarrierGivesAWrongResult) {
  SetSchedule(Schedule::kOnlyWhatIsAwaited);
  EXPECT_NE(Run(ReadNeighbour<false>), 7);
}

TEST_F(Simulator, AMissingStreamWaitGivesAWrongResult) {
  ASSERT_EQ(Queue(Fill, memory.device.data<int>()), cudaSuccess);
  EXPECT_NE(Read(*cuda::NewStream()), 7);
  EXPECT_EQ(Read(stream), 7);
}

TEST_F(Simulator, ADivergentBarrierIsCaught) {
  const auto diverge = [](int*) {
    if (threadIdx.x > 3) __syncthreads();
  };
  EXPECT_DEATH(Run(diverge), "only some threads");
}

TEST_F(Simulator, OverrunsAreCaught) {
  EXPECT_DEATH(Run(Fill, kThreads + 1), "past the end");
  EXPECT_EXIT(Run(Fill, 1024), testing::KilledBySignal(SIGSEGV), "");
}

TEST_F(Simulator, MixingUpHostAndDeviceIsCaught) {
  int on_host = 0;
  EXPECT_DEATH(Queue(Fill, &on_host), "host pointer");
  EXPECT_EXIT(*memory.device.data<volatile int>() = 1, testing::KilledBySignal(SIGSEGV), "");
  EXPECT_DEATH(cudaMemcpyAsync(memory.device.data(), &on_host, sizeof on_host,
                               cudaMemcpyHostToDevice, stream.get()),
               "outside pinned memory");
}

TEST_F(Simulator, AnOversizedBlockIsRefused) {
  EXPECT_EQ(Queue(Fill, memory.device.data<int>(), 1025), cudaErrorInvalidConfiguration);
}

}  // namespace
}  // namespace fedagg::sim
