#include "cuda/row_copier.h"

#include <algorithm>
#include <utility>

#include "cuda/host_copy.h"

namespace fedagg::cuda {

Result<RowCopier> RowCopier::Make(size_t buffer_bytes) {
  RowCopier copier;
  copier.stream_ = FEDAGG_TRY(NewStream());
  for (Slot& slot : copier.slots_) {
    FEDAGG_TRY(slot.buffer.Reserve(buffer_bytes, "uploads"));
    slot.copied = FEDAGG_TRY(NewEvent());
  }
  return copier;
}

Status RowCopier::Upload(Bytes from, std::byte* to, const HostRegistry& registry) {
  if (registry.Find(from) != nullptr) {
    busy_ = true;
    return CopyToDevice(from.data(), from.size(), to, stream_.get());
  }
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

Status RowCopier::Download(const std::byte* from, std::span<std::byte> to,
                           const HostRegistry& registry) {
  if (registry.Find(to) != nullptr) {
    busy_ = true;
    return CopyToHost(from, to.size(), to.data(), stream_.get());
  }
  const size_t step = slots_.front().buffer.size();
  const auto bytes_at = [&](size_t offset) { return std::min(step, to.size() - offset); };
  // Each iteration starts the download of one chunk, and collects the previous chunk.
  for (size_t offset = 0; offset < to.size() + step; offset += step) {
    const Slot& slot = NextSlot();
    if (offset < to.size()) {
      busy_ = true;
      FEDAGG_TRY(CopyToHost(from + offset, bytes_at(offset), slot.buffer.data(), stream_.get()));
      FEDAGG_TRY(MarkCopied(slot));
    }
    if (offset == 0) continue;
    const Slot& other = slots_[next_slot_ % slots_.size()];
    FEDAGG_TRY(other.Wait());
    CopyOnHost(other.buffer.data(), bytes_at(offset - step), &to[offset - step]);
  }
  return {};
}

Status RowCopier::Wait() {
  if (!std::exchange(busy_, false)) return {};
  return Check(cudaStreamSynchronize(stream_.get()), "moving a row");
}

// If the event cannot be recorded, waits for the copy. Otherwise the buffer could be refilled while
// the copy still uses it.
Status RowCopier::MarkCopied(const Slot& slot) {
  Status status = Check(cudaEventRecord(slot.copied.get(), stream_.get()), "moving a row");
  if (!status.ok()) (void)Wait();
  return status;
}

// Returns at once if the event was never recorded.
Status RowCopier::Slot::Wait() const {
  return Check(cudaEventSynchronize(copied.get()), "moving a row");
}

}  // namespace fedagg::cuda
