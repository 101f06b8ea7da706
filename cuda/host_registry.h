#pragma once

#include <memory>

#include "core/base/buffer.h"
#include "core/base/rope.h"

namespace fedagg::cuda {

// Tracks the host buffers that are registered with CUDA. A device can copy or read them without
// staging. A registration ends when its buffer is freed, which may happen on any thread, or when
// the registry is destroyed.
class HostRegistry {
 public:
  // `ordinal` must be a device that is in use. Registered memory cannot be swapped out, so at most
  // `budget` bytes are registered.
  HostRegistry(int ordinal, size_t budget);
  HostRegistry(const HostRegistry&) = delete;
  HostRegistry& operator=(const HostRegistry&) = delete;
  ~HostRegistry();

  // Implements Accelerator::Register.
  Result<bool> Register(const Buffer& buffer);

  // Returns the device's address for `range`, or null unless the whole range is registered.
  std::byte* Find(Bytes range) const;

  size_t budget() const { return budget_; }

 private:
  class Ranges;

  size_t budget_;
  std::shared_ptr<Ranges> ranges_;
};

}  // namespace fedagg::cuda
