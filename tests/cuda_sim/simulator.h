#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

// A simulator of the CUDA runtime, cuBLAS and NCCL, for tests only. It replaces those libraries at
// link time, so a call that it does not model fails to link. It checks correctness, and says
// nothing about speed. Only one host thread at a time may use it.
//
// It is stricter than a GPU, so that luck cannot hide a bug:
// - Queued work runs only when the host waits.
// - New memory is filled with NaN.
// - Device memory has guard pages, and only its own device can access it.
namespace fedagg::sim {

// Which queued work runs while the host waits. With the last two schedules, blocks and threads also
// run in reverse order.
enum class Schedule { kOnlyWhatIsAwaited, kOldestStreamFirst, kNewestStreamFirst, kRandom };

// What goes wrong in NCCL's background work. Only an abort ends work that hangs.
enum class NcclFault {
  kNone,
  kStartFails,
  kStartHangs,
  kConnectingFails,  // The ranks connect at their first collective.
  kConnectingHangs,
  kSumFails,  // The collective blocks its streams, and the last rank reports an error.
  kSumHangs,
  kSumIsWrong,
  kClosingFails,
  kClosingHangs,
};

struct Setup {
  Schedule schedule = Schedule::kOnlyWhatIsAwaited;
  int devices = 4;
  size_t device_bytes = size_t{16} << 30;
  bool integrated = false;  // If true, the GPU shares the host's memory, like a Jetson.
  int driver_version = CUDART_VERSION;
  bool has_nccl = true;
  NcclFault nccl_fault = NcclFault::kNone;
  uint64_t seed = 1;
  // Runs only the last block of each launch. This tests indices that a whole grid would take hours
  // to reach.
  bool only_last_block = false;
};

// Applies the setup at once, and clears any device fault.
void Configure(const Setup& setup);

enum class Failure {
  kOnce,         // The call fails once, with its most common error.
  kOutOfMemory,  // The call fails once, with an out-of-memory error.
  kPermanent,    // This call and every later call fail, as after a fault in a kernel.
};

// Counts the calls that can fail. The next `calls` of them succeed, and the following one fails.
void FailAfter(size_t calls, Failure failure = Failure::kOnce);

// Cancels FailAfter. Returns the name of the call that failed, or an empty string if none did.
std::string_view TakeFailure();

// Totals since the program started.
struct Counts {
  size_t allocations = 0;
  size_t bytes_to_devices = 0;
  size_t bytes_to_host = 0;

  // The bytes of both directions that were copied directly from or to registered memory.
  size_t bytes_in_place = 0;
  size_t downloads = 0;
  size_t launches = 0;
  size_t resets = 0;
  size_t nccl_loads = 0;
  size_t nccl_aborts = 0;
  size_t all_reduces = 0;
};
Counts counts();

// Returns how many allocations, registrations, streams, events and handles are not yet released.
size_t LiveResources();

// Aborts the program. Call it for a use of CUDA that is undefined, or that works only by luck.
[[noreturn]] void Misuse(std::string_view what);

}  // namespace fedagg::sim
