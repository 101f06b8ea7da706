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

// A point in a stream: when so many of its operations are done. With no stream it is past.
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

// The simulated devices, shared by the stand-ins for the libraries.
class Machine {
 public:
  static Machine& Get();

  // The calling thread's device.
  static int& current();

  Arena& memory(int device) { return memories_.at(device); }
  std::optional<int> OwnerOf(const void* start, size_t size) const;

  cudaStream_t NewStream();
  void DestroyStream(cudaStream_t stream);

  // Returns when the work will be done. While it runs, only its own device's memory is open.
  StreamPosition Queue(cudaStream_t stream, Operation operation);
  StreamPosition EndOf(cudaStream_t stream) const;
  void Wait(const StreamPosition& position);
  void WaitFor(int device);
  bool HasStreams(int device) const;

  // For work that is running: closes the memory that is open, and opens that of `device`.
  void Open(std::optional<int> device);
  std::optional<int> open_device() const { return open_; }

  // Work must be launched with its stream's device current.
  void CheckCurrent(cudaStream_t stream) const;

  // Counts a call towards FailAfter, and gives what it must return instead of working: `usual`,
  // `out_of_memory`, or zero.
  template <typename Code>
  Code Inject(const char* call, Code usual, Code out_of_memory) {
    const std::optional<Failure> failure = NextFailure(call);
    return !failure ? Code{} : failure == Failure::kOutOfMemory ? out_of_memory : usual;
  }

  // The same for the runtime, which also remembers the error.
  cudaError_t InjectInRuntime(const char* call, cudaError_t usual = cudaErrorUnknown);
  cudaError_t Remember(cudaError_t error) { return last_error = error; }

  Setup setup;
  Counts counts;
  Arena pinned{false};
  RegisteredMemory registered;
  size_t handles = 0;  // Events, and those of cuBLAS and NCCL.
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
