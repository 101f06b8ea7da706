#include "cuda/batch_copy.h"

#include <algorithm>
#include <vector>

#include "cuda/kernels/kernels.h"

namespace fedagg::cuda {
namespace {

// The slot's input buffer holds a table with one entry for each copy, and then the copied bytes.
Status CopyBatch(StreamSlot& slot, std::span<const ByteCopy> batch, Direction direction) {
  if (batch.empty()) return {};
  const bool to_host = direction == Direction::kToHost;
  std::byte* const host = slot.input.host.data();
  std::byte* const device = slot.input.device.data();
  auto* entry = slot.input.host.data<ByteCopy>();
  const size_t start = batch.size_bytes();
  size_t end = start;
  for (const auto& [from, to, size] : batch) {
    *entry++ = to_host ? ByteCopy{from, device + end, size} : ByteCopy{device + end, to, size};
    if (!to_host) std::copy_n(from, size, host + end);
    end += size;
  }

  slot.busy = true;
  FEDAGG_TRY(slot.input.Upload(to_host ? start : end, slot.stream.get()));
  FEDAGG_TRY(Check(CopyEach(slot.stream.get(), slot.input.device.data<ByteCopy>(), batch.size()),
                   "copying small arrays"));
  if (!to_host) return slot.Wait();
  FEDAGG_TRY(CopyToHost(device + start, end - start, host + start, slot.stream.get()));
  FEDAGG_TRY(slot.Wait());
  const std::byte* piece = host + start;
  for (const ByteCopy& copy : batch) {
    std::copy_n(piece, copy.size, copy.to);
    piece += copy.size;
  }
  return {};
}

Status CopyAll(Engine& engine, size_t shard, std::span<const ByteCopy> copies,
               Direction direction) {
  Device& device = engine.devices[shard];
  StreamSlot& slot = device.slots.front();
  const size_t capacity = device.limits().input;
  FEDAGG_TRY(device.Select());
  FEDAGG_TRY(slot.input.Reserve(capacity, "small arrays"));
  std::vector<ByteCopy> batch;
  size_t used = 0;
  for (const ByteCopy& copy : copies) {
    const auto [from, to, size] = copy;
    if (size > device.limits().small_copy()) {
      FEDAGG_TRY(direction == Direction::kToHost
                     ? device.copier.Download(from, {to, size}, engine.registry)
                     : device.copier.Upload({from, size}, to, engine.registry));
    } else if (size > 0) {
      if (used + sizeof copy + size > capacity) {
        FEDAGG_TRY(CopyBatch(slot, std::exchange(batch, {}), direction));
        used = 0;
      }
      batch.push_back(copy);
      used += sizeof copy + size;
    }
  }
  FEDAGG_TRY(CopyBatch(slot, batch, direction));
  return device.Wait();
}

}  // namespace

Status CopyMany(Engine& engine, size_t shard, std::span<const ByteCopy> copies,
                Direction direction) {
  return WaitIfFailed(engine.devices, CopyAll(engine, shard, copies, direction));
}

}  // namespace fedagg::cuda
