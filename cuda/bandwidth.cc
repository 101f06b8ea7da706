#include "cuda/bandwidth.h"

#include <algorithm>
#include <vector>

#include "core/base/buffer.h"
#include "core/base/clock.h"

namespace fedagg::cuda {
namespace {

// `queue` is called with a shard and its first slot. It queues copies, and returns their bytes.
template <typename Queue>
Result<double> BestRate(Devices& devices, Queue queue) {
  constexpr int kTries = 5;
  double best = 0;
  for (int done = 0; done < kTries; ++done) {
    const TimePoint start = Clock::now();
    size_t moved = 0;
    for (size_t shard = 0; shard < devices.size(); ++shard) {
      StreamSlot& slot = devices[shard].slots.front();
      FEDAGG_TRY(devices[shard].Select());
      slot.busy = true;
      moved += FEDAGG_TRY(queue(shard, slot));
    }
    FEDAGG_TRY(WaitForAll(devices));
    best = std::max(best, static_cast<double>(moved) / Seconds(Clock::now() - start));
  }
  return best;
}

Result<Bandwidth> Measure(Devices& devices, size_t bytes) {
  // Several copies make the cost of launching and waiting negligible.
  constexpr size_t kCopiesPerTry = 4;
  std::vector<DeviceMemory> memory(devices.size());
  const size_t each = RoundUp(CeilDiv(bytes, devices.size()), 256);
  for (size_t shard = 0; shard < devices.size(); ++shard) {
    StreamSlot& slot = devices[shard].slots.front();
    FEDAGG_TRY(devices[shard].Select());
    FEDAGG_TRY(memory[shard].Reserve(2 * each, "measuring bandwidth"));
    slot.busy = true;
    FEDAGG_TRY(Check(cudaMemsetAsync(memory[shard].data(), 1, each, slot.stream.get()), "filling"));
  }

  const auto within = [&](size_t shard, const StreamSlot& slot) -> Result<size_t> {
    std::byte* const from = memory[shard].data();
    for (size_t done = 0; done < kCopiesPerTry; ++done) {
      FEDAGG_TRY(Check(
          cudaMemcpyAsync(from + each, from, each, cudaMemcpyDeviceToDevice, slot.stream.get()),
          "copying on the device"));
    }
    return kCopiesPerTry * 2 * each;
  };
  const auto from_host = [&](size_t, const StreamSlot& slot) -> Result<size_t> {
    for (size_t done = 0; done < kCopiesPerTry; ++done) {
      FEDAGG_TRY(slot.input.Upload(slot.input.device.size(), slot.stream.get()));
    }
    return kCopiesPerTry * slot.input.device.size();
  };
  const double copy = FEDAGG_TRY(BestRate(devices, within));
  return Bandwidth{copy, FEDAGG_TRY(BestRate(devices, from_host))};
}

}  // namespace

Result<Bandwidth> MeasureBandwidth(Devices& devices, size_t bytes) {
  return WaitIfFailed(devices, Measure(devices, bytes));
}

}  // namespace fedagg::cuda
