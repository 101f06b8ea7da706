#pragma once

#include <array>
#include <span>

#include "cuda/host_registry.h"
#include "cuda/resources.h"

namespace fedagg::cuda {

// Copies whole rows between host memory and one device, on its own stream. That device must be
// current. A row that is not registered goes through two pinned buffers: the host fills or empties
// one buffer while the other is being transferred.
class RowCopier {
 public:
  static Result<RowCopier> Make(size_t buffer_bytes);

  // A copy is complete only after Wait. Until then the caller must not use the host row. The
  // exception is an upload from unregistered memory, which has read the row when it returns.
  Status Upload(Bytes from, std::byte* to, const HostRegistry& registry);
  Status Download(const std::byte* from, std::span<std::byte> to, const HostRegistry& registry);
  Status Wait();

 private:
  struct Slot {
    Status Wait() const;

    PinnedMemory buffer;
    Event copied;
  };

  Slot& NextSlot() { return slots_[next_slot_++ % slots_.size()]; }
  Status MarkCopied(const Slot& slot);

  Stream stream_;
  std::array<Slot, 2> slots_;
  size_t next_slot_ = 0;
  bool busy_ = false;
};

}  // namespace fedagg::cuda
