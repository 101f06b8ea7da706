#include "python/array_reader.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace fedagg::python {
namespace {

using dlpack::TypeCode;

// Clears the pending exception. The array goes to Python code next, which reports what is wrong
// with it. An interrupt, such as KeyboardInterrupt, is not about the array, so it is raised again.
std::nullopt_t DeclineArray() {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return std::nullopt;
}

// On failure, returns null with a Python exception set.
nb::object Call(nb::handle function, nb::handle argument) {
  PyObject* const only = argument.ptr();
  return nb::steal(PyObject_Vectorcall(function.ptr(), &only, 1, nullptr));
}

// Returns the dtype in `choices` that has this many bits.
template <size_t Count>
std::optional<DType> WithBits(size_t bits, const std::array<DType, Count>& choices) {
  const auto found = std::ranges::find(choices, bits, [](DType one) { return Info(one).bits; });
  return found == choices.end() ? std::nullopt : std::optional(*found);
}

std::optional<DType> DTypeOf(TypeCode code, size_t bits) {
  using enum DType;
  switch (code) {
    case TypeCode::kInt:
      return WithBits(bits, std::array{kI64, kI32, kI16, kI8});
    case TypeCode::kUInt:
      return WithBits(bits, std::array{kU8, kU16, kU32, kU64});
    case TypeCode::kFloat:
      return WithBits(bits, std::array{kF32, kF16, kF64});
    case TypeCode::kBfloat:
      return WithBits(bits, std::array{kBF16});
    case TypeCode::kComplex:
      return WithBits(bits, std::array{kC64, kC128});
    case TypeCode::kBool:
      return WithBits(bits, std::array{kBool});
    case TypeCode::kFloat8E4M3:
      return WithBits(bits, std::array{kF8E4M3});
    case TypeCode::kFloat8E4M3Fnuz:
      return WithBits(bits, std::array{kF8E4M3Fnuz});
    case TypeCode::kFloat8E5M2:
      return WithBits(bits, std::array{kF8E5M2});
    case TypeCode::kFloat8E5M2Fnuz:
      return WithBits(bits, std::array{kF8E5M2Fnuz});
    case TypeCode::kFloat8E8M0:
      return WithBits(bits, std::array{kF8E8M0});
  }
  return std::nullopt;
}

// Converts a format string of Python's struct module. A format that names a byte order is refused.
std::optional<TypeCode> CodeOf(std::string_view format) {
  if (format == "Zf" || format == "Zd") return TypeCode::kComplex;
  if (format.size() != 1) return std::nullopt;
  const auto is_among = [&](std::string_view all) { return all.find(format[0]) != all.npos; };
  if (is_among("fde")) return TypeCode::kFloat;
  if (is_among("lqihb")) return TypeCode::kInt;
  if (is_among("LQIHB")) return TypeCode::kUInt;
  return format == "?" ? std::optional(TypeCode::kBool) : std::nullopt;
}

bool IsInCOrder(const dlpack::Tensor& tensor) {
  if (tensor.strides == nullptr) return true;
  int64_t stride = 1;
  for (int axis = tensor.rank; axis-- > 0;) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

std::optional<ArrayView> ViewOf(const dlpack::Tensor& tensor) {
  using enum dlpack::DeviceType;
  const bool on_gpu = tensor.device_type == kCuda || tensor.device_type == kCudaManaged;
  const std::optional<DType> dtype = DTypeOf(tensor.code, tensor.bits);
  if (!dtype || tensor.lanes != 1 || (!on_gpu && tensor.device_type != kCpu)) return std::nullopt;
  const std::span shape(tensor.shape, static_cast<size_t>(tensor.rank));
  // Some of PyTorch's tensors, such as its lazy zeros, have elements but no memory.
  const bool is_plain = tensor.data != nullptr && IsInCOrder(tensor);
  if (!is_plain && std::ranges::count(shape, 0) == 0) return std::nullopt;
  return ArrayView{is_plain ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr,
                   *dtype, shape, on_gpu ? std::optional(tensor.device_id) : std::nullopt};
}

std::optional<ArrayView> ReadBuffer(nb::handle array, KeptArrays& kept_arrays) {
  const Py_buffer* buffer = kept_arrays.KeepBuffer(array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT);
  if (buffer == nullptr) return DeclineArray();
  const std::optional<TypeCode> code = CodeOf(buffer->format);
  const std::optional<DType> dtype = code ? DTypeOf(*code, 8 * buffer->itemsize) : std::nullopt;
  if (!dtype) return std::nullopt;
  return ArrayView{static_cast<std::byte*>(buffer->buf),
                   *dtype,
                   {buffer->shape, static_cast<size_t>(buffer->ndim)}};
}

}  // namespace

KeptArrays::~KeptArrays() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

const Py_buffer* KeptArrays::KeepBuffer(nb::handle array, int flags) {
  if (PyObject_GetBuffer(array.ptr(), &buffers_.emplace_back(), flags) == 0)
    return &buffers_.back();
  buffers_.pop_back();
  return nullptr;
}

ArrayReader ArrayReader::ForTorch(nb::handle exchange_api, nb::callable to_capsule,
                                  nb::callable is_negated) {
  ArrayReader reader(Library::kTorch);
  reader.to_capsule_ = std::move(to_capsule);
  reader.is_negated_ = std::move(is_negated);
  if (PyCapsule_IsValid(exchange_api.ptr(), dlpack::kExchangeApiCapsule) != 0) {
    const auto* api = static_cast<const dlpack::ExchangeApi*>(
        PyCapsule_GetPointer(exchange_api.ptr(), dlpack::kExchangeApiCapsule));
    if (api->major_version == dlpack::kMajorVersion) reader.describe_ = api->describe;
  }
  return reader;
}

ArrayReader ArrayReader::ForCupy(nb::callable to_capsule) {
  ArrayReader reader(Library::kCupy);
  reader.to_capsule_ = std::move(to_capsule);
  return reader;
}

std::optional<ArrayView> ArrayReader::Read(nb::handle array, std::optional<int> gpu,
                                           KeptArrays& kept_arrays) const {
  if (library_ == Library::kNumpy) return ReadBuffer(array, kept_arrays);
  if (library_ == Library::kTorch) {
    const std::optional<ArrayView> view = ReadTorch(array, kept_arrays);
    // A complex tensor may be lazily conjugated, and DLPack does not show that.
    const bool is_usable = view && !IsComplex(view->dtype) && (!view->gpu || view->gpu == gpu);
    return is_usable ? view : std::nullopt;
  }
  const std::optional<ArrayView> view = gpu ? ReadThroughCapsule(array, kept_arrays) : std::nullopt;
  return view && view->gpu == gpu ? view : std::nullopt;
}

std::optional<ArrayView> ArrayReader::ReadTorch(nb::handle array, KeptArrays& kept_arrays) const {
  const nb::object is_negated = Call(is_negated_, array);
  if (!is_negated.is_valid()) return DeclineArray();
  if (!is_negated.is(Py_False)) return std::nullopt;
  if (describe_ == nullptr) return ReadThroughCapsule(array, kept_arrays);
  dlpack::Tensor tensor;
  if (describe_(array.ptr(), &tensor) != 0) return DeclineArray();
  // Holding the Python object is enough. PyTorch's owning export would hold the same tensor, and is
  // slower.
  kept_arrays.Keep(nb::borrow(array));
  return ViewOf(tensor);
}

std::optional<ArrayView> ArrayReader::ReadThroughCapsule(nb::handle array,
                                                         KeptArrays& kept_arrays) const {
  const nb::object capsule = Call(to_capsule_, array);
  if (!capsule.is_valid()) return DeclineArray();
  kept_arrays.Keep(capsule);
  return ReadCapsule(capsule);
}

std::optional<ArrayView> ReadCapsule(nb::handle capsule) {
  const void* tensor = PyCapsule_GetPointer(capsule.ptr(), dlpack::kTensorCapsule);
  return tensor == nullptr ? DeclineArray() : ViewOf(*static_cast<const dlpack::Tensor*>(tensor));
}

}  // namespace fedagg::python
