#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/tensor/dtype.h"
#include "python/dlpack.h"

// Finds the memory of a Python array. Everything in this file requires the GIL.
namespace fedagg::python {

namespace nb = nanobind;

// An array's values, in native byte order and C order.
struct ArrayView {
  std::byte* data;
  DType dtype;
  std::span<const int64_t> shape;  // Valid only until Python code next runs.
  std::optional<int> gpu;          // Empty for host memory.
};

// Keeps arrays alive, so that their memory can be used without the GIL.
class KeptArrays {
 public:
  explicit KeptArrays(size_t expected) { objects_.reserve(expected); }
  KeptArrays(const KeptArrays&) = delete;
  KeptArrays& operator=(const KeptArrays&) = delete;
  ~KeptArrays();

  void Keep(nb::object owner) { objects_.push_back(std::move(owner)); }

  // Takes the array's buffer, and holds it until this object is destroyed. Returns null, with a
  // Python exception set, if the array has no buffer with these PyBUF flags.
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

  // Uses `exchange_api` if it is a capsule of a known version, and otherwise `to_capsule`. DLPack
  // does not show whether a tensor is lazily negated, so the reader calls `is_negated`.
  static ArrayReader ForTorch(nb::handle exchange_api, nb::callable to_capsule,
                              nb::callable is_negated);

  // Reads only arrays that are on a GPU.
  static ArrayReader ForCupy(nb::callable to_capsule);

  // Returns nothing if the array's memory is not laid out as ArrayView requires, or if it is on a
  // device other than the host or `gpu`. `kept_arrays` keeps the memory alive.
  std::optional<ArrayView> Read(nb::handle array, std::optional<int> gpu,
                                KeptArrays& kept_arrays) const;

 private:
  enum class Library { kNumpy, kTorch, kCupy };

  explicit ArrayReader(Library library) : library_(library) {}

  std::optional<ArrayView> ReadTorch(nb::handle array, KeptArrays& kept_arrays) const;
  std::optional<ArrayView> ReadThroughCapsule(nb::handle array, KeptArrays& kept_arrays) const;

  Library library_;
  dlpack::DescribeFunction describe_ = nullptr;
  nb::object to_capsule_;
  nb::object is_negated_;
};

// Returns nothing unless `capsule` is a DLPack capsule whose values are laid out as ArrayView
// requires. The capsule is not consumed, so it still owns the memory.
std::optional<ArrayView> ReadCapsule(nb::handle capsule);

}  // namespace fedagg::python
