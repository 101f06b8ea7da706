// Runs the threads of a block. Each thread is a fiber, which is suspended at a barrier or a
// shuffle.

#include "tests/cuda_sim/block.h"

#include <algorithm>
#include <array>
#include <deque>
#include <span>

#include "tests/cuda_sim/device_builtins.h"
#include "tests/cuda_sim/fiber.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/simulator.h"

// NOLINTBEGIN(readability-identifier-naming)
uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace fedagg::sim {
namespace {

constexpr unsigned kWarp = 32;

enum class State { kReady, kAtBarrier, kAtShuffle, kDone };

struct Shuffle {
  unsigned lanes;
  unsigned source;
  double given;
  double taken;
};

struct Thread {
  Fiber* fiber;
  State state;
  unsigned barriers;
  unsigned warp_barriers;
  Shuffle shuffle;
};

// The block that is running.
struct Block {
  const std::function<void()>* body;
  std::array<Thread, 1024> threads;
  Thread* running;
  void* shared_memory;

  // Tokens for ThreadSanitizer. Consecutive barriers alternate between two tokens. With one token,
  // leaving a barrier would seem ordered after another thread's arrival at the next barrier.
  char started;
  char finished;
  std::array<char, 2> barriers;
  std::array<std::array<char, 2>, 1024 / kWarp> warp_barriers;
} block;

size_t Volume(dim3 size) { return size_t{size.x} * size.y * size.z; }

uint3 Position(size_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

void Suspend(State state) {
  block.running->state = state;
  block.running->fiber->Yield();
}

unsigned Lane() { return static_cast<unsigned>(block.running - block.threads.data()) % kWarp; }

// Waits for all of `lanes`, and returns the value that lane `source` passed.
double ShuffleFrom(unsigned lanes, double value, unsigned source) {
  if (source >= kWarp || (lanes >> Lane() & lanes >> source & 1) == 0) {
    Misuse("a shuffle outside its mask");
  }
  Thread& self = *block.running;
  self.shuffle = {lanes, source, value};
  Suspend(State::kAtShuffle);
  return self.shuffle.taken;
}

[[noreturn]] void RunThreads(Fiber& /*own*/) {
  for (;;) {
    Acquire(&block.started);
    (*block.body)();
    Release(&block.finished);
    Suspend(State::kDone);
  }
}

// Completes each shuffle that all the lanes of its mask have reached. Returns whether any shuffle
// completed.
bool Exchange(std::span<Thread> warp) {
  unsigned exchanged = 0;
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    if (warp[lane].state != State::kAtShuffle) continue;
    Shuffle& own = warp[lane].shuffle;
    bool complete = (exchanged >> lane & 1) != 0;
    if (!complete) {
      unsigned present = 0;
      for (unsigned other = 0; other < warp.size(); ++other) {
        if (warp[other].state == State::kAtShuffle && warp[other].shuffle.lanes == own.lanes) {
          present |= 1U << other;
        }
      }
      complete = present == own.lanes;
    }
    if (!complete) continue;
    exchanged |= own.lanes;
    own.taken = warp[own.source].shuffle.given;
    warp[lane].state = State::kReady;
  }
  return exchanged != 0;
}

void RunWarp(std::span<Thread> warp, bool backwards) {
  do {
    for (size_t step = 0; step < warp.size(); ++step) {
      Thread& thread = warp[backwards ? warp.size() - 1 - step : step];
      if (thread.state != State::kReady) continue;
      block.running = &thread;
      threadIdx = Position(&thread - block.threads.data(), blockDim);
      thread.fiber->Resume();
    }
  } while (Exchange(warp));
  if (std::ranges::count(warp, State::kAtShuffle, &Thread::state) > 0) {
    Misuse("only some lanes of a mask reach a shuffle");
  }
}

void RunBlock(std::span<Thread> threads, bool backwards) {
  for (Thread& thread : threads) thread.barriers = thread.warp_barriers = 0;
  const size_t warps = (threads.size() + kWarp - 1) / kWarp;
  Release(&block.started);
  for (size_t waiting = threads.size(); waiting > 0;) {
    for (Thread& thread : threads) thread.state = State::kReady;
    for (size_t step = 0; step < warps; ++step) {
      const auto rest = threads.subspan((backwards ? warps - 1 - step : step) * kWarp);
      RunWarp(rest.first(std::min<size_t>(rest.size(), kWarp)), backwards);
    }
    waiting = std::ranges::count(threads, State::kAtBarrier, &Thread::state);
    if (waiting % threads.size() != 0) Misuse("only some threads of a block reach a barrier");
  }
  Acquire(&block.finished);
}

}  // namespace

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread,
             const Setup& setup) {
  const bool backwards = setup.schedule >= Schedule::kNewestStreamFirst || setup.only_last_block;
  static auto* const fibers = new std::deque<Fiber>;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  const std::span threads = std::span(block.threads).first(Volume(blockDim));
  for (size_t i = fibers->size(); i < threads.size(); ++i) {
    threads[i].fiber = &fibers->emplace_back(RunThreads);
  }
  block.body = &thread;

  Arena shared(false);
  const size_t bytes = config.dynamicSmemBytes;
  block.shared_memory = bytes > 0 ? shared.Allocate(bytes) : nullptr;
  for (size_t step = 0; step < (setup.only_last_block ? 1 : Volume(gridDim)); ++step) {
    blockIdx = Position(backwards ? Volume(gridDim) - 1 - step : step, gridDim);
    std::fill_n(static_cast<std::byte*>(block.shared_memory), bytes, std::byte{0xFF});
    RunBlock(threads, backwards);
  }
  shared.SetLocked(true);  // Locking also checks for writes past the end.
  if (bytes > 0) shared.Free(block.shared_memory);
}

void* SharedMemory() { return block.shared_memory; }

}  // namespace fedagg::sim

// NOLINTBEGIN(bugprone-reserved-identifier)
void __syncthreads() {
  namespace sim = fedagg::sim;
  char* const token = &sim::block.barriers[sim::block.running->barriers++ % 2];
  sim::Release(token);
  sim::Suspend(sim::State::kAtBarrier);
  sim::Acquire(token);
}

// Unlike a shuffle, this orders the memory accesses of the lanes.
void __syncwarp() {
  namespace sim = fedagg::sim;
  const size_t warp = (sim::block.running - sim::block.threads.data()) / sim::kWarp;
  char* const token = &sim::block.warp_barriers[warp][sim::block.running->warp_barriers++ % 2];
  sim::Release(token);
  sim::ShuffleFrom(~0U, 0, sim::Lane());
  sim::Acquire(token);
}

// A lane whose source would lie past its group of `width` keeps its own value.
double __shfl_down_sync(unsigned lanes, double value, unsigned gap, int width) {
  const unsigned lane = fedagg::sim::Lane();
  const auto group = static_cast<unsigned>(width);
  return fedagg::sim::ShuffleFrom(lanes, value, lane % group + gap < group ? lane + gap : lane);
}

double __shfl_xor_sync(unsigned lanes, double value, int mask) {
  return fedagg::sim::ShuffleFrom(lanes, value, fedagg::sim::Lane() ^ static_cast<unsigned>(mask));
}

// NOLINTNEXTLINE(readability-identifier-naming)
void atomicMin(unsigned long long* minimum, unsigned long long value) {
  *minimum = std::min(*minimum, value);
}
// NOLINTEND(bugprone-reserved-identifier)
