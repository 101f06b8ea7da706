#include "python/model_view.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "core/update/match.h"
#include "python/values.h"

namespace fedagg::python {
namespace {

// Remembers the last type's reader. Python is called only when the type changes, which for most
// models is once.
class ReaderCache {
 public:
  explicit ReaderCache(const nb::callable& reader_for) : reader_for_(reader_for) {}

  // Returns null if the type has no reader.
  const ArrayReader* Find(nb::handle type) {
    if (type.is(type_)) return reader_;
    owner_ = reader_for_(type);
    reader_ = owner_.is_none() ? nullptr : nb::cast<const ArrayReader*>(owner_);
    type_ = nb::borrow(type);
    return reader_;
  }

 private:
  const nb::callable& reader_for_;
  nb::object type_;
  nb::object owner_;
  const ArrayReader* reader_ = nullptr;
};

}  // namespace

ModelView::ModelView(nb::handle arrays, const nb::list& keys, std::optional<int> gpu,
                     const nb::callable& reader_for, const nb::callable& convert)
    : kept_arrays_(keys.size()) {
  arrays_.reserve(keys.size());
  shapes_.reserve(3 * keys.size());
  ReaderCache readers(reader_for);
  for (const nb::handle key : keys) {
    const nb::object array = arrays[key];
    const ArrayReader* reader = readers.Find(array.type());
    const auto view = reader == nullptr ? std::nullopt : reader->Read(array, gpu, kept_arrays_);
    if (view) {
      Add(*view);
    } else {
      AddConverted(key, convert(key, array), gpu);
    }
  }
}

size_t ModelView::Add(const ArrayView& view) {
  size_t size = SizeOf(view.dtype);
  shapes_.push_back(std::ssize(view.shape));
  for (const int64_t length : view.shape) {
    shapes_.push_back(length);
    size *= length;
  }
  arrays_.push_back({view.data, size, view.dtype, view.gpu.has_value()});
  if (view.gpu) gpu_ = view.gpu;
  return size;
}

void ModelView::AddConverted(nb::handle key, nb::handle converted, std::optional<int> gpu) {
  const nb::object values = converted[0];
  if (PyCapsule_CheckExact(values.ptr())) {
    kept_arrays_.Keep(values);
    const std::optional<ArrayView> view = ReadCapsule(values);
    if (!view || (view->gpu && view->gpu != gpu)) {
      throw std::invalid_argument("an array is not in C order on the GPU that is in use");
    }
    Add(*view);
    return;
  }
  const DType dtype = ValueOf(ToDType(nb::cast<std::string>(converted[1]))
                                  .In(fmt::format("tensor {}", nb::repr(key).c_str())));
  const auto shape = nb::cast<std::vector<int64_t>>(converted[2]);
  const Py_buffer* buffer = kept_arrays_.KeepBuffer(values, PyBUF_SIMPLE);
  if (buffer == nullptr) throw nb::python_error();
  if (Add({static_cast<std::byte*>(buffer->buf), dtype, shape}) !=
      static_cast<size_t>(buffer->len)) {
    throw std::invalid_argument("an array of the wrong size or dtype");
  }
}

std::vector<TensorType> ModelView::Types() const {
  std::vector<TensorType> types;
  auto next = shapes_.begin();
  for (const Array& array : arrays_) {
    const int64_t rank = *next++;
    types.push_back({array.dtype, Shape(next, next + rank)});
    next += rank;
  }
  return types;
}

bool ModelView::HasTypesOf(const Schema& schema) const {
  auto next = shapes_.begin();
  return std::ranges::equal(arrays_, schema.tensors(), [&](const Array& own, const auto& other) {
    const auto lengths = next + 1;
    next = lengths + *next;
    return own.dtype == other.type.dtype &&
           std::ranges::equal(std::span(lengths, next), other.type.shape,
                              std::cmp_equal<int64_t, uint64_t>);
  });
}

bool ModelView::Fits(const ModelView& model) const {
  return shapes_ == model.shapes_ &&
         std::ranges::equal(arrays_, model.arrays_, [](const Array& sent, const Array& own) {
           return sent.dtype == own.dtype || MayStandFor(sent.dtype, own.dtype);
         });
}

std::vector<size_t> ModelView::OtherDTypes(const ModelView& model) const {
  std::vector<size_t> positions;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (arrays_[i].dtype != model.arrays_.at(i).dtype) positions.push_back(i);
  }
  return positions;
}

}  // namespace fedagg::python
