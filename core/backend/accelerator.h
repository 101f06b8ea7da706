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

// A copy of one host row in device memory. While the mirror exists, a primitive that is given any
// part of the host row reads and writes the mirror instead. Only the methods below move values
// between the two copies.
//
// Within one call of a primitive, the mirrored rows must all have the same length, and the call
// must use the same columns of each.
class Mirror {
 public:
  virtual ~Mirror() = default;

  // Copies the host row to the device, and may return before the copy is complete. The device reads
  // a row in registered memory directly, so such a row must not change while the mirror exists. Any
  // other row has been read when this returns.
  virtual Status Upload() = 0;

  // Starts the copy back to the host. `row` must be the host row. It is passed again so that a
  // mirror of a const row needs no cast.
  virtual Status StartDownload(std::byte* row) = 0;

  // Waits for the copies of all mirrors of this back end.
  virtual Status WaitForCopies() = 0;

  Status Download(std::byte* row) {
    FEDAGG_TRY(StartDownload(row));
    return WaitForCopies();
  }
};

enum class DeviceError { kNone, kOutOfMemory, kFault };

// Both rates are in bytes per second.
struct Bandwidth {
  double copy;  // Within the devices, counting each byte once as read and once as written.
  double link;  // From pinned host memory to the devices.
};

// A NaN or an infinity, and the index of the segment that holds it.
struct NotFiniteInSegment {
  size_t segment;
  NotFinite value;
};

// The extra operations of a back end that has its own memory, such as a GPU. If the back end has a
// single device, rows and outputs may also be in memory that another library allocated on that
// device.
class Accelerator {
 public:
  // Lets the devices access the buffer directly, until the buffer is freed or the back end closes.
  // Returns whether they can. The first call for a buffer is slow, so register only buffers that
  // are reused.
  //
  // A buffer is not registered if it is small, backed by a file, or over the budget. Its values
  // then go through a staging buffer. If the system refuses a buffer, this returns an error but
  // records no DeviceError. That buffer is staged too, and no more buffers are tried.
  virtual Result<bool> Register(const Buffer& buffer) = 0;

  // Makes an uninitialised mirror, which must not outlive `row` or the back end. Returns null if
  // there is not enough memory, if the row already has a mirror, or if the row is registered and
  // the device shares the host's memory. Primitives also work on a row without a mirror.
  virtual Result<std::unique_ptr<Mirror>> NewMirror(DType dtype, Bytes row) = 0;

  // How many more bytes of rows the devices could hold, or could read in place.
  virtual Result<size_t> FreeBytes() = 0;

  // The memory of a destroyed mirror is kept for the next mirror of the same size. This frees that
  // memory.
  virtual void ReleaseSpareMemory() = 0;

  // Finds the first NaN or infinity. Each segment must have one row. The search uses the mirror of
  // a row, if there is one.
  virtual Result<std::optional<NotFiniteInSegment>> FindNotFinite(RowSegments segments) = 0;

  // Returns whether a primitive, a running sum or an optimiser step has written a NaN or an
  // infinity since the last call. The kernels set a flag as they write, so this call costs nothing.
  virtual bool TakeWroteNotFinite() = 0;

  // These two copy many arrays of any size between the host and memory that another library
  // allocated on the single device. Small arrays share one transfer.
  virtual Status CopyToHost(std::span<const ByteCopy> copies) = 0;
  virtual Status CopyToDevice(std::span<const ByteCopy> copies) = 0;

  // Waits for all work that this process has queued on the devices, through any library.
  virtual Status WaitForDevices() = 0;

  // Measures the bandwidth by copying about `bytes` several times.
  virtual Result<Bandwidth> MeasureBandwidth(size_t bytes) = 0;

  // Releases everything that this process holds on the devices, including its CUDA contexts. All
  // objects that the back end made must be destroyed first, and no other library in the process may
  // be using the devices. Until Reopen succeeds, only Describe and TakeDeviceError may be called.
  virtual void Close() = 0;
  virtual Status Reopen() = 0;  // Does nothing if the back end is open.

  // Returns the most severe error that made a call on this thread fail, and clears it.
  virtual DeviceError TakeDeviceError() = 0;

 protected:
  ~Accelerator() = default;
};

}  // namespace fedagg
