#include "tests/cuda_sim/machine.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>

#include "core/base/check.h"

namespace fedagg::sim {
namespace {

// Returns the position that the stream's next operation is waiting for, or null.
const StreamPosition* PendingDependency(const CUstream_st& stream) {
  const std::vector<StreamPosition>& after = stream.queued.front().after;
  const auto pending = std::ranges::find(after, false, &StreamPosition::IsReached);
  return pending != after.end() ? &*pending : nullptr;
}

}  // namespace

bool StreamPosition::IsReached() const { return stream == nullptr || stream->done >= operations; }

// The machine is never destroyed, because a module's users may outlive the module's static objects.
Machine& Machine::Get() {
  static auto* const machine = new Machine;
  return *machine;
}

// An environment variable can inject a fault into a program that loads the simulated module.
Machine::Machine() {
  if (const char* calls = std::getenv("SIMULATOR_FAULT_AFTER")) {
    calls_until_failure_ = std::strtoull(calls, nullptr, 10);
    failure_ = Failure::kPermanent;
  }
}

int& Machine::current() {
  thread_local int device = 0;
  return device;
}

std::optional<int> Machine::OwnerOf(const void* start, size_t size) const {
  for (size_t device = 0; device < memories_.size(); ++device) {
    if (memories_[device].Holds(start, size)) return static_cast<int>(device);
  }
  return std::nullopt;
}

cudaStream_t Machine::NewStream() {
  return streams_.emplace_back(std::make_shared<CUstream_st>(CUstream_st{current()})).get();
}

void Machine::DestroyStream(cudaStream_t stream) {
  Wait(EndOf(stream));
  std::erase_if(streams_, [&](const auto& live) { return live.get() == stream; });
}

StreamPosition Machine::Queue(cudaStream_t stream, Operation operation) {
  Find(stream)->queued.push_back(std::move(operation));
  return EndOf(stream);
}

StreamPosition Machine::EndOf(cudaStream_t stream) const {
  const auto& live = Find(stream);
  return {live, live->done + live->queued.size()};
}

void Machine::Wait(const StreamPosition& position) {
  if (stalled && !position.IsReached()) Misuse("a wait behind a collective that will never end");
  while (!position.IsReached()) {
    CUstream_st& stream = NextToRun(*position.stream);
    const Operation operation = std::move(stream.queued.front());
    stream.queued.pop_front();
    Open(stream.device);
    if (operation.work) operation.work();
    ++stream.done;
  }
  Open(std::nullopt);
}

void Machine::WaitFor(int device) {
  for (const auto& stream : streams_) {
    if (stream->device == device) Wait(EndOf(stream.get()));
  }
}

bool Machine::HasStreams(int device) const {
  return std::ranges::any_of(streams_, [&](const auto& one) { return one->device == device; });
}

// An operation can only depend on work that was queued earlier, so some stream can always run.
CUstream_st& Machine::NextToRun(CUstream_st& awaited) {
  if (setup.schedule == Schedule::kOnlyWhatIsAwaited) {
    CUstream_st* stream = &awaited;
    while (const StreamPosition* dependency = PendingDependency(*stream))
      stream = dependency->stream.get();
    return *stream;
  }
  std::vector<CUstream_st*> ready;
  for (const auto& stream : streams_) {
    if (!stream->queued.empty() && PendingDependency(*stream) == nullptr)
      ready.push_back(stream.get());
  }
  if (setup.schedule == Schedule::kRandom) return *ready[random_.Below(ready.size())];
  return *(setup.schedule == Schedule::kOldestStreamFirst ? ready.front() : ready.back());
}

void Machine::Open(std::optional<int> device) {
  if (device == open_) return;
  if (open_) memory(*open_).SetLocked(true);
  if (device) memory(*device).SetLocked(false);
  open_ = device;
}

void Machine::CheckCurrent(cudaStream_t stream) const {
  if (Find(stream)->device != current()) Misuse("work for a stream whose device is not current");
}

cudaError_t Machine::InjectInRuntime(const char* call, cudaError_t usual) {
  const cudaError_t error = Inject(call, usual, cudaErrorMemoryAllocation);
  if (error == cudaSuccess) return error;
  return Remember(faulted_ ? cudaErrorIllegalAddress : error);
}

std::optional<Failure> Machine::NextFailure(const char* call) {
  if (faulted_) return Failure::kPermanent;
  if (!calls_until_failure_ || (*calls_until_failure_)-- > 0) return std::nullopt;
  calls_until_failure_.reset();
  failed_call_ = call;
  faulted_ = failure_ == Failure::kPermanent;
  return failure_;
}

const std::shared_ptr<CUstream_st>& Machine::Find(cudaStream_t stream) const {
  const auto live = std::ranges::find_if(streams_, [&](auto& one) { return one.get() == stream; });
  if (live == streams_.end()) Misuse("work on the default stream, or on a destroyed one");
  return *live;
}

void Configure(const Setup& setup) {
  FEDAGG_CHECK(std::cmp_less_equal(setup.devices, Machine::kMaxDevices));
  Machine& machine = Machine::Get();
  machine.setup = setup;
  machine.random_ = Random(setup.seed);
  machine.faulted_ = false;
}

void FailAfter(size_t calls, Failure failure) {
  Machine::Get().calls_until_failure_ = calls;
  Machine::Get().failure_ = failure;
}

std::string_view TakeFailure() {
  Machine::Get().calls_until_failure_.reset();
  return std::exchange(Machine::Get().failed_call_, {});
}

Counts counts() { return Machine::Get().counts; }

size_t LiveResources() {
  const Machine& machine = Machine::Get();
  size_t live = machine.pinned.allocations() + machine.registered.count() +
                machine.streams_.size() + machine.handles;
  for (const Arena& memory : machine.memories_) live += memory.allocations();
  return live;
}

void Misuse(std::string_view what) {
  fmt::print(stderr, "CUDA simulator: {}\n", what);
  std::abort();
}

}  // namespace fedagg::sim
