#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"
#include "core/tensor/values.h"

namespace fedagg {

// A row's place in device memory. While it lives, primitives that are given any part of the host's
// row read and write this in its stead; only the two calls below move values between them. The
// mirrored rows of one primitive must be the same columns of rows of one length.
class Mirror {
 public:
  virtual ~Mirror() = default;

  // Returns once the host's row has been read, which may be before it has arrived.
  virtual Status Upload() = 0;

  // `row` is the host's row, given again so that a mirror of a constant one needs no cast.
  virtual Status Download(std::byte* row) = 0;
};

enum class Trouble { kNone, kOutOfMemory, kFault };

// In bytes per second.
struct Bandwidth {
  double copy;  // Within the devices, counting each byte once as read and once as written.
  double link;  // From pinned host memory to the devices.
};

// What a back end with memory of its own offers beyond the primitives. If it has a single device,
// rows and outputs may also be memory that another library allocated there.
class Accelerator {
 public:
  // Uninitialised. Null if there is no room, or if the row has a mirror already; primitives then
  // work on it all the same. The mirror must outlive neither `row` nor the back end.
  virtual Result<std::unique_ptr<Mirror>> NewMirror(DType dtype, Bytes row) = 0;

  // How many more bytes of mirrors would fit.
  virtual Result<size_t> Room() = 0;

  // A mirror's memory is kept for the next of its size. This gives it back to the system.
  virtual void ReleaseSpareMemory() = 0;

  // Looks at the values where they are.
  virtual Result<std::optional<NotFinite>> FindNotFinite(DType dtype, Bytes values) = 0;

  // Waits for all that this process has asked of the devices, through any library.
  virtual Status WaitForDevices() = 0;

  // Copies about `bytes`, several times over.
  virtual Result<Bandwidth> MeasureBandwidth(size_t bytes) = 0;

  // The worst that has made a call on this thread fail, since this was last asked.
  virtual Trouble TakeTrouble() = 0;

 protected:
  ~Accelerator() = default;
};

}  // namespace fedagg
