#include "python/loans.h"

#include <stdexcept>

#include "core/update/match.h"

namespace fedagg::python {

GpuArray::GpuArray(nb::ndarray<nb::ro> shared) : array(std::move(shared)) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0 && array.size() > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) {
      throw std::invalid_argument("it is on a GPU, and not in C order");
    }
    stride *= static_cast<int64_t>(array.shape(axis));
  }
}

Loans::~Loans() {
  for (Py_buffer& view : views_) PyBuffer_Release(&view);
}

TensorData Loans::Read(const nb::list& arrays, std::span<const DType> dtypes) {
  const std::vector<std::byte*> starts = BorrowAll(arrays, dtypes, PyBUF_SIMPLE);
  return {starts.begin(), starts.end()};
}

std::vector<std::byte*> Loans::BorrowAll(const nb::list& arrays, std::span<const DType> dtypes,
                                         int access) {
  if (arrays.size() != schema_.tensors().size() ||
      (!dtypes.empty() && dtypes.size() != arrays.size())) {
    throw std::invalid_argument("too few or too many arrays");
  }
  std::vector<std::byte*> starts;
  for (const nb::handle array : arrays) {
    const size_t i = starts.size();
    const DType own = schema_.tensors()[i].type.dtype;
    const DType dtype = dtypes.empty() ? own : dtypes[i];
    const std::span<std::byte> bytes = Borrow(array, dtype, access);
    if (!MayStandFor(dtype, own) ||
        bytes.size() != schema_.extent(i).size / SizeOf(own) * SizeOf(dtype)) {
      throw std::invalid_argument("an array of the wrong size or dtype");
    }
    starts.push_back(bytes.data());
  }
  return starts;
}

std::span<std::byte> Loans::Borrow(nb::handle array, DType dtype, int access) {
  if (nb::isinstance<GpuArray>(array)) {
    if (!IsFloat(dtype)) throw std::invalid_argument("only floats may be on a GPU");
    const auto& shared = on_gpu_.emplace_back(nb::cast<GpuArray>(array)).array;
    return {static_cast<std::byte*>(const_cast<void*>(shared.data())), shared.nbytes()};
  }
  Py_buffer& view = views_.emplace_back();
  if (PyObject_GetBuffer(array.ptr(), &view, access) != 0) throw nb::python_error();
  return {static_cast<std::byte*>(view.buf), static_cast<size_t>(view.len)};
}

}  // namespace fedagg::python
