#include "cuda/learner/blas.h"
#include "tests/cuda_sim/injected_bug.h"
#include "tests/cuda_sim/simulated.h"

namespace fedagg::sim {
namespace {

// AddressSanitizer reports a stray access before the simulator or the kernel can.
#ifdef __SANITIZE_ADDRESS__
constexpr const char* kOverrun = "AddressSanitizer";
#else
constexpr const char* kOverrun = "past the end";
#endif

void Fill(int* out) { out[threadIdx.x] = 7; }
void Double(int* out) { out[threadIdx.x] *= 2; }

// Returns the number of schedules under which `is_right` returns false.
template <typename Predicate>
int SchedulesThatCatch(Predicate is_right) {
  int caught = 0;
  for (const Schedule schedule : kSchedules) {
    Configure({schedule});
    caught += is_right() ? 0 : 1;
    cudaDeviceSynchronize();
  }
  return caught;
}

TEST_F(InjectedBug, AMissingBarrierGivesAWrongResult) {
  EXPECT_EQ(SchedulesThatCatch([&] { return Run(ReadNeighbour<true>) == 7; }), 0);
  EXPECT_EQ(SchedulesThatCatch([&] { return Run(ReadNeighbour<false>) == 7; }), 2);
}

TEST_F(InjectedBug, AKernelThatDoesNotWaitForItsUploadGivesAWrongResult) {
  const cuda::Stream uploads = *cuda::NewStream();
  const cuda::Event uploaded = *cuda::NewEvent();
  int value = 0;
  const auto is_right = [&](bool wait) {
    *memory.host.data<int>() = value += 100;
    EXPECT_TRUE(memory.Upload(sizeof(int), uploads.get()).ok());
    cudaEventRecord(uploaded.get(), uploads.get());
    if (wait) cudaEventSynchronize(uploaded.get());
    return Run(Double, 1) == 2 * value;
  };
  EXPECT_EQ(SchedulesThatCatch([&] { return is_right(true); }), 0);
  EXPECT_GE(SchedulesThatCatch([&] { return is_right(false); }), 2);
}

TEST_F(InjectedBug, AnUploadThatDoesNotWaitForTheKernelGivesAWrongResult) {
  const cuda::Stream uploads = *cuda::NewStream();
  const auto is_right = [&](bool wait) {
    EXPECT_EQ(Queue(Fill, memory.device.data<int>()), cudaSuccess);
    if (wait) cudaStreamSynchronize(stream.get());
    *memory.host.data<int>() = 1;
    EXPECT_TRUE(memory.Upload(sizeof(int), uploads.get()).ok());
    cudaStreamSynchronize(uploads.get());
    return Read(stream) == 1;
  };
  EXPECT_EQ(SchedulesThatCatch([&] { return is_right(true); }), 0);
  EXPECT_GE(SchedulesThatCatch([&] { return is_right(false); }), 2);
}

TEST_F(InjectedBug, RefillingAPinnedBufferEarlyOrNotClearingASumGivesAWrongResult) {
  EXPECT_NE(Run([](int* out) { *out += 7; }, 1), 7);
  const auto refill = [&] {
    *memory.host.data<int>() = 1;
    EXPECT_TRUE(memory.Upload(sizeof(int), stream.get()).ok());
    *memory.host.data<int>() = 2;
    return Read(stream) == 1;
  };
  EXPECT_EQ(SchedulesThatCatch(refill), 4);
}

TEST_F(InjectedBug, ADivergentBarrierOrShuffleIsCaught) {
  const auto barrier = [](int*) {
    if (threadIdx.x > 3) __syncthreads();
  };
  EXPECT_DEATH(Run(barrier), "only some threads");
  const auto shuffle = [](int* out) {
    if (threadIdx.x < 32)
      out[threadIdx.x] = static_cast<int>(__shfl_down_sync(~0U, threadIdx.x, 5, 32));
  };
  EXPECT_EQ(Run(shuffle), 5);
  EXPECT_DEATH(Run(shuffle, 31), "only some lanes");
}

TEST_F(InjectedBug, OverrunsAreCaught) {
  EXPECT_DEATH(Run(Fill, kThreads + 1), kOverrun);
  EXPECT_DEATH(Run([](int* out) { out[64] = 7; }), "");
  EXPECT_DEATH(Run([](int*) { static_cast<int*>(SharedMemory())[kThreads] = 7; }), kOverrun);
  EXPECT_DEATH(Run([](int* out) { __ldg(reinterpret_cast<uint4*>(out + kThreads)); }), "outside");
  EXPECT_DEATH(Run([](int* out) { __ldg(reinterpret_cast<uint4*>(out + 1)); }), "misaligned");
}

TEST_F(InjectedBug, ReadingPastTheEndOrPastStaticSharedMemoryIsCaughtByTheSanitizers) {
#ifndef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "built without sanitizers";
#endif
  EXPECT_DEATH(Run([](int* out) { *out = out[kThreads]; }), "AddressSanitizer");
  const auto overrun = [](int* out) {
    __shared__ int cells[kThreads - 1];
    cells[threadIdx.x] = 7;
    *out = cells[0];
  };
  EXPECT_DEATH(Run(overrun), "out of bounds|AddressSanitizer");
}

TEST_F(InjectedBug, MixingUpHostAndDeviceIsCaught) {
  int on_host = 0;
  EXPECT_DEATH(Queue(Fill, &on_host), "host pointer");
  EXPECT_DEATH(*memory.device.data<volatile int>() = 1, "");
  EXPECT_DEATH(
      (void)cuda::CopyToDevice(&on_host, sizeof on_host, memory.device.data(), stream.get()),
      "outside pinned memory");
  EXPECT_DEATH((void)memory.Upload(1, nullptr), "default stream");
}

TEST_F(InjectedBug, TheWrongDeviceIsCaught) {
  cudaSetDevice(1);
  cuda::DeviceMemory elsewhere;
  ASSERT_TRUE(elsewhere.Reserve(kThreads * sizeof(int), "a test").ok());
  EXPECT_DEATH(Queue(Fill, memory.device.data<int>()), "not current");
  cudaSetDevice(0);
  EXPECT_DEATH(Queue(Fill, elsewhere.data<int>()), "another device's pointer");
  // The launch's checks cannot see this address, like one in a table.
  static int* hidden = nullptr;
  hidden = elsewhere.data<int>();
  EXPECT_DEATH(Run([](int*) { *hidden = 7; }), "");
}

TEST_F(InjectedBug, AWrongTransposeIsCaught) {
  const cuda::Blas blas = *cuda::NewBlas(stream.get());
  auto* const a = memory.device.data<float>();
  const float one = 1;
  const auto multiply = [&](cublasOperation_t first, cublasOperation_t second) {
    return cublasSgemm(blas.get(), first, second, 2, 2, 8, &one, a + 4, 8, a + 4, 8, &one, a, 2);
  };
  EXPECT_EQ(multiply(CUBLAS_OP_T, CUBLAS_OP_N), CUBLAS_STATUS_SUCCESS);
  EXPECT_DEATH(multiply(CUBLAS_OP_N, CUBLAS_OP_T), "a matrix outside");
}

TEST_F(InjectedBug, AnOversizedBlockIsRefused) {
  EXPECT_EQ(Queue(Fill, memory.device.data<int>(), 1025), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
}

}  // namespace
}  // namespace fedagg::sim
