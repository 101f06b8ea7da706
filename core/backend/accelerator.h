#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "core/backend/byte_copy.h"
#include "core/backend/rows.h"
#include "core/base/buffer.h"
#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"
#include "core/tensor/values.h"

namespace fedagg {

// A row's place in device memory. While it lives, primitives that are given any part of the host's
// row read and write this in its stead; only the calls below move values between them. The
// mirrored rows of one primitive must be the same columns of rows of one length.
class Mirror {
 public:
  virtual ~Mirror() = default;

  // May return before the row has arrived. A row in registered memory is read in place, and so must
  // not change while the mirror lives. Any other row has been read on return.
  virtual Status Upload() = 0;

  // `row` is the host's row, given again so that a mirror of a constant one needs no cast.
  virtual Status StartDownload(std::byte* row) = 0;

  // Waits for the copies of every mirror of the back end.
  virtual Status WaitForCopies() = 0;

  Status Download(std::byte* row) {
    FEDAGG_TRY(StartDownload(row));
    return WaitForCopies();
  }
};

enum class DeviceError { kNone, kOutOfMemory, kFault };

// In bytes per second.
struct Bandwidth {
  double copy;  // Within the devices, counting each byte once as read and once as written.
  double link;  // From pinned host memory to the devices.
};

struct NotFiniteInSegment {
  size_t segment;
  NotFinite value;
};

// What a back end with memory of its own offers beyond the primitives. If it has a single device,
// rows and outputs may also be memory that another library allocated there.
class Accelerator {
 public:
  // Lets the devices reach the buffer directly, until it is freed or the back end closes, and
  // returns whether they can. The first call for a buffer is slow, so this is for buffers that are
  // used again. One that is small, in a file or beyond the budget is left as it is, and is staged.
  // So is one that the system refuses: that is an error, but no trouble, and no more are tried.
  virtual Result<bool> Register(const Buffer& buffer) = 0;

  // Uninitialised. Null if there is no room, if the row has a mirror already, or if the device
  // shares the host's memory and the row is registered. Primitives then work on the row all the
  // same. The mirror must outlive neither `row` nor the back end.
  virtual Result<std::unique_ptr<Mirror>> NewMirror(DType dtype, Bytes row) = 0;

  // How many more bytes of rows the devices could hold, or could read in place.
  virtual Result<size_t> Room() = 0;

  // A mirror's memory is kept for the next of its size. This gives it back to the system.
  virtual void ReleaseSpareMemory() = 0;

  // Finds the first such value, in segments of one row each. It looks at the values where they are.
  virtual Result<std::optional<NotFiniteInSegment>> FindNotFinite(RowSegments segments) = 0;

  // Whether any output of a primitive, a running sum or a step has held a value that is not finite,
  // since this was last asked. The kernels note that as they write, so asking costs nothing.
  virtual bool TakeWroteNotFinite() = 0;

  // These move many pieces of any size between the host and memory that another library allocated
  // on the single device. Small pieces share one transfer.
  virtual Status CopyToHost(std::span<const ByteCopy> copies) = 0;
  virtual Status CopyToDevice(std::span<const ByteCopy> copies) = 0;

  // Waits for all that this process has asked of the devices, through any library.
  virtual Status WaitForDevices() = 0;

  // Copies about `bytes`, several times over.
  virtual Result<Bandwidth> MeasureBandwidth(size_t bytes) = 0;

  // Gives back all that this process holds on the devices, its CUDA contexts included. So nothing
  // that the back end made may be alive, and no other library in the process may be using them.
  // Until Reopen succeeds, the back end may only be described and asked for its trouble.
  virtual void Close() = 0;
  virtual Status Reopen() = 0;  // Does nothing if it is open.

  // The worst that has made a call on this thread fail, since this was last asked.
  virtual DeviceError TakeTrouble() = 0;

 protected:
  ~Accelerator() = default;
};

}  // namespace fedagg
