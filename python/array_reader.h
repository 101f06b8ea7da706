#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/tensor/dtype.h"
#include "python/dlpack.h"

// Finds the memory of one Python array. All of this needs the GIL.
namespace fedagg::python {

namespace nb = nanobind;

// Native-endian values in C order.
struct ArrayView {
  std::byte* data;
  DType dtype;
  std::span<const int64_t> shape;  // Valid only until Python code next runs.
  std::optional<int> gpu;          // Empty for host memory.
};

// Keeps arrays alive, so that their memory can be used without the GIL.
class BufferViews {
 public:
  explicit BufferViews(size_t expected) { objects_.reserve(expected); }
  BufferViews(const BufferViews&) = delete;
  BufferViews& operator=(const BufferViews&) = delete;
  ~BufferViews();

  void Keep(nb::object owner) { objects_.push_back(std::move(owner)); }

  // Null, with a Python exception set, if the array has no buffer with these PyBUF flags.
  const Py_buffer* KeepBuffer(nb::handle array, int flags);

 private:
  std::vector<nb::object> objects_;
  std::deque<Py_buffer> buffers_;
};

// Reads the arrays of one Python type in place.
class ArrayReader {
 public:
  // Uses the buffer protocol.
  static ArrayReader ForNumpy() { return ArrayReader(Library::kNumpy); }

  // Uses `exchange_api` if that is a capsule of a known version, and else `to_capsule`. DLPack does
  // not say that a view is lazily negated, so `is_negated` is asked.
  static ArrayReader ForTorch(nb::handle exchange_api, nb::callable to_capsule,
                              nb::callable is_negated);

  // Reads only arrays that are on a GPU.
  static ArrayReader ForCupy(nb::callable to_capsule);

  // Empty if the array's memory does not hold its values as ArrayView describes them, or is neither
  // the host's nor that of `gpu`.
  std::optional<ArrayView> Read(nb::handle array, std::optional<int> gpu,
                                BufferViews& buffer_views) const;

 private:
  enum class Library { kNumpy, kTorch, kCupy };

  explicit ArrayReader(Library library) : library_(library) {}

  std::optional<ArrayView> ReadTorch(nb::handle array, BufferViews& buffer_views) const;
  std::optional<ArrayView> ReadThroughCapsule(nb::handle array, BufferViews& buffer_views) const;

  Library library_;
  dlpack::DescribeFunction describe_ = nullptr;
  nb::object to_capsule_;
  nb::object is_negated_;
};

// Empty unless `capsule` is DLPack's, and holds values as ArrayView describes them. The capsule is
// not consumed, so it goes on owning the memory.
std::optional<ArrayView> ReadCapsule(nb::handle capsule);

}  // namespace fedagg::python
