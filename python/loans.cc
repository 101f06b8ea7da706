#include "python/loans.h"

#include <stdexcept>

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

TensorData Loans::Read(const nb::list& arrays) {
  const std::vector<std::byte*> starts = Borrow(arrays, PyBUF_SIMPLE);
  return {starts.begin(), starts.end()};
}

std::vector<std::byte*> Loans::Borrow(const nb::list& arrays, int access) {
  if (arrays.size() != schema_.tensors().size()) {
    throw std::invalid_argument("too few or too many arrays");
  }
  std::vector<std::byte*> starts;
  for (const nb::handle array : arrays) {
    const size_t i = starts.size();
    const std::span<std::byte> bytes = Borrow(array, schema_.tensors()[i].type.dtype, access);
    if (bytes.size() != schema_.extent(i).size) {
      throw std::invalid_argument("an array of the wrong size");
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
