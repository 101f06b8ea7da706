#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/aggregate/raw_round.h"
#include "python/array_reader.h"

namespace fedagg::python {

// Where the arrays of one model are, and their types. It keeps the arrays alive. Making and
// destroying it need the GIL; its const methods do not.
class ModelView {
 public:
  struct Array {
    std::byte* data;
    size_t size;  // In bytes.
    DType dtype;
    bool on_gpu;
  };

  // Reads `arrays[key]` for each of `keys`, and passes on what Python raises.
  //
  // `reader_for(type)` gives an ArrayReader, or None. An array that no reader takes goes to
  // `convert(key, array)`, which gives a NumPy array in C order or a DLPack capsule, the name of
  // the dtype, and the shape.
  ModelView(nb::handle arrays, const nb::list& keys, std::optional<int> gpu,
            const nb::callable& reader_for, const nb::callable& convert);

  std::span<const Array> arrays() const { return arrays_; }
  // The GPU that holds the arrays that are on one. Empty if none is.
  std::optional<int> gpu() const { return gpu_; }

  std::vector<TensorType> Types() const;
  bool HasTypesOf(const Schema& schema) const;

  // Whether the shapes are those of `model`, and each dtype MayStandFor the model's.
  bool Fits(const ModelView& model) const;

  // The positions at which the dtypes are not those of `model`, which this view must fit.
  std::vector<size_t> OtherDTypes(const ModelView& model) const;

 private:
  // Returns the size in bytes.
  size_t Add(const ArrayView& view);
  void AddConverted(nb::handle key, nb::handle converted, std::optional<int> gpu);

  BufferViews buffer_views_;
  std::vector<Array> arrays_;
  std::vector<int64_t> shapes_;  // For each array, its rank and then its lengths.
  std::optional<int> gpu_;
};

}  // namespace fedagg::python
