#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <deque>
#include <vector>

#include "core/aggregate/screening.h"

namespace fedagg::python {

namespace nb = nanobind;

// Holds on to a GPU's array that came through DLPack. Throws unless it is in C order.
struct GpuArray {
  explicit GpuArray(nb::ndarray<nb::ro> shared);

  nb::ndarray<nb::ro> array;
};

// Holds on to arrays' memory, so that it can be used without the GIL. Needs the GIL itself. An
// array is a GpuArray, or offers the buffer protocol.
class Loans {
 public:
  explicit Loans(const Schema& schema) : schema_(schema) {}
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans();

  // `dtypes` is as in RawUpdate.
  TensorData Read(const nb::list& arrays, std::span<const DType> dtypes = {});
  std::vector<std::byte*> Write(const nb::list& arrays) {
    return BorrowAll(arrays, {}, PyBUF_WRITABLE);
  }

  bool any_on_gpu() const { return !on_gpu_.empty(); }

 private:
  std::vector<std::byte*> BorrowAll(const nb::list& arrays, std::span<const DType> dtypes,
                                    int access);
  std::span<std::byte> Borrow(nb::handle array, DType dtype, int access);

  const Schema& schema_;
  std::deque<Py_buffer> views_;
  std::vector<GpuArray> on_gpu_;
};

}  // namespace fedagg::python
