#pragma once

#include <array>
#include <span>

#include "cuda/resources.h"

namespace fedagg::cuda {

// Moves whole rows between pageable memory and one device, which must be current. It has a stream
// of its own and two pinned buffers: the host fills or empties one while the other is on the bus.
class Ferry {
 public:
  static Result<Ferry> Make(size_t buffer_bytes);

  // Returns once `from` has been read. Wait says when it has arrived.
  Status Upload(Bytes from, std::byte* to);
  Status Download(const std::byte* from, std::span<std::byte> to);
  Status Wait();

 private:
  struct Slot {
    Status Wait() const;

    PinnedMemory buffer;
    Event copied;
  };

  Slot& NextSlot() { return slots_[turn_++ % slots_.size()]; }
  Status MarkCopied(const Slot& slot);

  Stream stream_;
  std::array<Slot, 2> slots_;
  size_t turn_ = 0;
  bool busy_ = false;
};

}  // namespace fedagg::cuda
