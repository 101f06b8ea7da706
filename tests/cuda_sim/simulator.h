#pragma once

#include <cstddef>
#include <string_view>

// A stand-in for the CUDA runtime and cuBLAS, for tests alone. It replaces the libraries at link
// time, so a call that it does not model fails to link. It checks correctness, and says nothing of
// speed. One host thread at a time may use it.
//
// It is stricter than a GPU, so that luck cannot hide a bug: queued work runs only when the host
// waits, new memory holds NaN, device memory is fenced, and the host cannot touch it.
namespace fedagg::sim {

enum class Schedule {
  kOnlyWhatIsAwaited,   // A wait runs its own stream alone; threads and blocks run in order.
  kEverythingReversed,  // A wait runs all streams, newest first; threads and blocks run backwards.
};

void SetSchedule(Schedule schedule);

// Lets `calls` more calls that can fail succeed, and makes the one after fail.
void FailAfter(size_t calls);

// Cancels FailAfter, and tells whether its failure happened.
bool TakeFailure();

// Allocations, streams and handles that have not been released.
size_t LiveResources();

// Aborts, for a use of CUDA that is undefined or that only works by luck.
[[noreturn]] void Misuse(std::string_view what);

}  // namespace fedagg::sim
