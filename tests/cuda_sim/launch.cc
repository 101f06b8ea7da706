// Runs kernels. Blocks run one at a time; each thread is a fiber, which a barrier suspends.

#include <algorithm>
#include <cstdint>

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include "tests/cuda_sim/device_builtins.h"
#include "tests/cuda_sim/machine.h"

// NOLINTBEGIN(readability-identifier-naming)
uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace fedagg::sim {
namespace {

using boost::context::fiber;

fiber* scheduler = nullptr;  // Where the running thread goes back to.

size_t Volume(dim3 size) { return size_t{size.x} * size.y * size.z; }

// The `step`th position to run.
uint3 Position(size_t step, dim3 size) {
  if (Machine::Get().schedule == Schedule::kEverythingReversed) step = Volume(size) - 1 - step;
  return {static_cast<unsigned>(step % size.x), static_cast<unsigned>(step / size.x % size.y),
          static_cast<unsigned>(step / size.x / size.y)};
}

fiber NewThread(const std::function<void()>& body) {
  static boost::context::pooled_fixedsize_stack stacks(64 << 10);
  return {std::allocator_arg, stacks, [&body](fiber&& caller) {
            scheduler = &caller;
            body();
            return std::move(caller);
          }};
}

void RunBlock(const std::function<void()>& body) {
  std::vector<fiber> threads(Volume(blockDim));
  for (bool first_pass = true; first_pass || threads.front(); first_pass = false) {
    size_t at_barrier = 0;
    for (size_t step = 0; step < threads.size(); ++step) {
      threadIdx = Position(step, blockDim);
      threads[step] = (first_pass ? NewThread(body) : std::move(threads[step])).resume();
      if (threads[step]) ++at_barrier;
    }
    if (at_barrier % threads.size() != 0) Misuse("only some threads of a block reach a barrier");
  }
}

bool WithinLimits(dim3 grid, dim3 block) {
  return Volume(grid) > 0 && grid.x <= INT32_MAX && std::max(grid.y, grid.z) <= 65535 &&
         Volume(block) > 0 && Volume(block) <= 1024 && block.z <= 64;
}

}  // namespace

cudaError_t QueueKernel(const cudaLaunchConfig_t& config, const std::vector<const void*>& pointers,
                        std::function<void()> thread) {
  Machine& machine = Machine::Get();
  if (!WithinLimits(config.gridDim, config.blockDim)) return cudaErrorInvalidConfiguration;
  for (const void* pointer : pointers) {
    if (!machine.device.Holds(pointer, 1)) Misuse("a kernel was given a host pointer");
  }
  if (machine.ShouldFail()) return cudaErrorLaunchFailure;
  machine.Queue(config.stream, [config, body = std::move(thread)] {
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    for (size_t step = 0; step < Volume(gridDim); ++step) {
      blockIdx = Position(step, gridDim);
      RunBlock(body);
    }
  });
  return cudaSuccess;
}

}  // namespace fedagg::sim

void __syncthreads() {  // NOLINT(bugprone-reserved-identifier)
  auto* const own = fedagg::sim::scheduler;
  *own = std::move(*own).resume();
  fedagg::sim::scheduler = own;
}
