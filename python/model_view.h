#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/aggregate/raw_round.h"
#include "python/array_reader.h"

namespace fedagg::python {

// The addresses and types of one model's arrays. The view keeps the arrays alive. Its constructor
// and destructor require the GIL, but its const methods do not.
class ModelView {
 public:
  struct Array {
    std::byte* data;
    size_t size;  // In bytes.
    DType dtype;
    bool on_gpu;
  };

  // Reads `arrays[key]` for each of `keys`. Python exceptions propagate.
  //
  // `reader_for(type)` returns an ArrayReader or None. An array that no reader accepts is passed to
  // `convert(key, array)`. That returns three things: a NumPy array in C order or a DLPack capsule,
  // the name of the dtype, and the shape.
  ModelView(nb::handle arrays, const nb::list& keys, std::optional<int> gpu,
            const nb::callable& reader_for, const nb::callable& convert);

  std::span<const Array> arrays() const { return arrays_; }
  // The GPU that holds the model's device arrays, or nothing if all arrays are on the host.
  std::optional<int> gpu() const { return gpu_; }

  std::vector<TensorType> Types() const;
  bool HasTypesOf(const Schema& schema) const;

  // Whether the shapes equal the shapes of `model`, and MayStandFor accepts each dtype for the
  // model's dtype.
  bool Fits(const ModelView& model) const;

  // Returns the positions whose dtype differs from the dtype in `model`. This view must fit
  // `model`.
  std::vector<size_t> OtherDTypes(const ModelView& model) const;

 private:
  // Returns the size in bytes.
  size_t Add(const ArrayView& view);
  void AddConverted(nb::handle key, nb::handle converted, std::optional<int> gpu);

  KeptArrays kept_arrays_;
  std::vector<Array> arrays_;
  std::vector<int64_t> shapes_;  // For each array, its rank and then its lengths.
  std::optional<int> gpu_;
};

}  // namespace fedagg::python
