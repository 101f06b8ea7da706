#include "cuda/ferry.h"

#include <algorithm>
#include <utility>

#include "cuda/host_copy.h"

namespace fedagg::cuda {

Result<Ferry> Ferry::Make(size_t buffer_bytes) {
  Ferry ferry;
  ferry.stream_ = FEDAGG_TRY(NewStream());
  for (Slot& slot : ferry.slots_) {
    FEDAGG_TRY(slot.buffer.Reserve(buffer_bytes, "uploads"));
    slot.copied = FEDAGG_TRY(NewEvent());
  }
  return ferry;
}

Status Ferry::Upload(Bytes from, std::byte* to) {
  while (!from.empty()) {
    const Slot& slot = NextSlot();
    const size_t bytes = std::min(from.size(), slot.buffer.size());
    FEDAGG_TRY(slot.Wait());
    CopyOnHost(from.data(), bytes, slot.buffer.data());
    busy_ = true;
    FEDAGG_TRY(CopyToDevice(slot.buffer.data(), bytes, to, stream_.get()));
    FEDAGG_TRY(MarkCopied(slot));
    from = from.subspan(bytes);
    to += bytes;
  }
  return {};
}

Status Ferry::Download(const std::byte* from, std::span<std::byte> to) {
  const size_t step = slots_.front().buffer.size();
  const auto bytes_at = [&](size_t offset) { return std::min(step, to.size() - offset); };
  // Each turn asks for one piece, and collects the one before.
  for (size_t offset = 0; offset < to.size() + step; offset += step) {
    const Slot& slot = NextSlot();
    if (offset < to.size()) {
      busy_ = true;
      FEDAGG_TRY(CopyToHost(from + offset, bytes_at(offset), slot.buffer.data(), stream_.get()));
      FEDAGG_TRY(MarkCopied(slot));
    }
    if (offset == 0) continue;
    const Slot& other = slots_[turn_ % slots_.size()];
    FEDAGG_TRY(other.Wait());
    CopyOnHost(other.buffer.data(), bytes_at(offset - step), &to[offset - step]);
  }
  return {};
}

Status Ferry::Wait() {
  if (!std::exchange(busy_, false)) return {};
  return Check(cudaStreamSynchronize(stream_.get()), "moving a row");
}

// A copy that could not be marked must not find its buffer refilled.
Status Ferry::MarkCopied(const Slot& slot) {
  Status status = Check(cudaEventRecord(slot.copied.get(), stream_.get()), "moving a row");
  if (!status.ok()) (void)Wait();
  return status;
}

// An event that was never recorded counts as past.
Status Ferry::Slot::Wait() const {
  return Check(cudaEventSynchronize(copied.get()), "moving a row");
}

}  // namespace fedagg::cuda
