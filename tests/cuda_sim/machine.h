#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/math/random.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/registered_memory.h"
#include "tests/cuda_sim/simulator.h"

namespace fedagg::sim {

// A position in a stream. It is reached when `operations` operations of the stream are done. A
// position without a stream is always reached.
struct StreamPosition {
  bool IsReached() const;

  std::shared_ptr<CUstream_st> stream;
  size_t operations = 0;
};

struct Operation {
  std::function<void()> work;
  std::vector<StreamPosition> after;
};

}  // namespace fedagg::sim

// NOLINTBEGIN(readability-identifier-naming): CUDA's handles are pointers to these.
struct CUstream_st {
  int device;
  std::deque<fedagg::sim::Operation> queued;
  size_t done = 0;
};

struct CUevent_st {
  int device;
  fedagg::sim::StreamPosition position;
};
// NOLINTEND(readability-identifier-naming)

namespace fedagg::sim {

// The simulated devices. The replacements for the CUDA runtime, cuBLAS and NCCL share this state.
class Machine {
 public:
  static Machine& Get();

  // The calling thread's device.
  static int& current();

  Arena& memory(int device) { return memories_.at(device); }
  std::optional<int> OwnerOf(const void* start, size_t size) const;

  cudaStream_t NewStream();
  void DestroyStream(cudaStream_t stream);

  // Returns the position at which the operation is done. While the operation runs, only its own
  // device's memory is accessible.
  StreamPosition Queue(cudaStream_t stream, Operation operation);
  StreamPosition EndOf(cudaStream_t stream) const;
  void Wait(const StreamPosition& position);
  void WaitFor(int device);
  bool HasStreams(int device) const;

  // Makes the memory of `device` accessible to the running work, and locks the memory that was
  // accessible before.
  void Open(std::optional<int> device);
  std::optional<int> open_device() const { return open_; }

  // Aborts unless the stream's device is current, as it must be for a launch.
  void CheckCurrent(cudaStream_t stream) const;

  // Counts a call for FailAfter. Returns zero if the call should work. Otherwise returns the error
  // that the call must report: `usual` or `out_of_memory`.
  template <typename Code>
  Code Inject(const char* call, Code usual, Code out_of_memory) {
    const std::optional<Failure> failure = NextFailure(call);
    return !failure ? Code{} : failure == Failure::kOutOfMemory ? out_of_memory : usual;
  }

  // Like Inject, for a call of the CUDA runtime. It also sets the last error.
  cudaError_t InjectInRuntime(const char* call, cudaError_t usual = cudaErrorUnknown);
  cudaError_t Remember(cudaError_t error) { return last_error = error; }

  Setup setup;
  Counts counts;
  Arena pinned{false};
  RegisteredMemory registered;
  size_t handles = 0;  // Counts events, cuBLAS handles and NCCL communicators.
  // True while a collective that will never end blocks its streams.
  bool stalled = false;
  cudaError_t last_error = cudaSuccess;

 private:
  friend void Configure(const Setup& setup);
  friend void FailAfter(size_t calls, Failure failure);
  friend std::string_view TakeFailure();
  friend size_t LiveResources();

  static constexpr size_t kMaxDevices = 8;

  Machine();
  std::optional<Failure> NextFailure(const char* call);
  const std::shared_ptr<CUstream_st>& Find(cudaStream_t stream) const;
  CUstream_st& NextToRun(CUstream_st& awaited);

  std::vector<Arena> memories_{kMaxDevices, Arena(true)};
  std::vector<std::shared_ptr<CUstream_st>> streams_;  // Oldest first.
  std::optional<int> open_;
  Random random_{1};

  std::optional<size_t> calls_until_failure_;
  Failure failure_ = Failure::kOnce;
  std::string_view failed_call_;
  bool faulted_ = false;
};

}  // namespace fedagg::sim
