#include "tests/cuda_sim/machine.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>

namespace fedagg::sim {

Machine& Machine::Get() {
  static Machine machine;
  return machine;
}

void Machine::Queue(cudaStream_t stream, std::function<void()> work) {
  CheckExists(stream);
  stream->queued.push_back(std::move(work));
}

void Machine::Wait(cudaStream_t stream) {
  CheckExists(stream);
  if (schedule == Schedule::kEverythingReversed) return WaitForAll();
  Run(*stream);
}

void Machine::WaitForAll() {
  for (CUstream_st& stream : streams) Run(stream);
}

bool Machine::ShouldFail() {
  if (!calls_until_failure || (*calls_until_failure)-- > 0) return false;
  calls_until_failure.reset();
  failed = true;
  return true;
}

void Machine::CheckExists(cudaStream_t stream) const {
  if (std::ranges::none_of(streams, [&](const CUstream_st& live) { return &live == stream; })) {
    Misuse("work on the default stream, or on a destroyed one");
  }
}

void Machine::Run(CUstream_st& stream) {
  if (stream.queued.empty()) return;
  device.SetLocked(false);
  for (const auto& work : std::exchange(stream.queued, {})) work();
  device.SetLocked(true);
}

void SetSchedule(Schedule schedule) { Machine::Get().schedule = schedule; }

void FailAfter(size_t calls) { Machine::Get().calls_until_failure = calls; }

bool TakeFailure() {
  Machine::Get().calls_until_failure.reset();
  return std::exchange(Machine::Get().failed, false);
}

size_t LiveResources() {
  const Machine& machine = Machine::Get();
  return machine.device.allocations() + machine.pinned.allocations() + machine.streams.size() +
         machine.blas_handles;
}

void Misuse(std::string_view what) {
  fmt::print(stderr, "CUDA simulator: {}\n", what);
  std::abort();
}

}  // namespace fedagg::sim
