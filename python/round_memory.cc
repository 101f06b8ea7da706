#include "python/round_memory.h"

#include <algorithm>
#include <utility>

#include "core/base/buffer.h"

namespace fedagg::python {
namespace {

constexpr size_t kAlignment = 8;  // The alignment of the widest value.

bool NeedsHostCopy(const ModelView::Array& array) {
  return array.on_gpu && !IsFloat(array.dtype) && array.size > 0;
}

// Returns an empty list if every array has the schema's dtype, as RawUpdate specifies.
std::vector<DType> DTypesOf(const ModelView& update, const Schema& schema) {
  const auto is_same = [](const ModelView::Array& array, const TensorSpec& tensor) {
    return array.dtype == tensor.type.dtype;
  };
  if (std::ranges::equal(update.arrays(), schema.tensors(), is_same)) return {};
  std::vector<DType> dtypes;
  for (const ModelView::Array& array : update.arrays()) dtypes.push_back(array.dtype);
  return dtypes;
}

// Returns RawRound::on_device. A float array of another width is converted on the host, so it does
// not count as on the device.
std::vector<bool> FindOnDevice(std::span<const ModelView* const> models, const Schema& schema) {
  const auto tensors = schema.tensors();
  std::vector<bool> on_device(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const DType dtype = tensors[i].type.dtype;
    on_device[i] = IsFloat(dtype) && std::ranges::all_of(models, [&](const ModelView* model) {
                     return model->arrays()[i].on_gpu && model->arrays()[i].dtype == dtype;
                   });
  }
  return on_device;
}

}  // namespace

RoundMemory::RoundMemory(std::span<const ModelView* const> updates, const ModelView* reference,
                         const ModelView& out, RawRound& round) {
  std::vector<const ModelView*> models(updates.begin(), updates.end());
  if (reference != nullptr) models.push_back(reference);
  models.push_back(&out);

  size_t host_bytes = 0;
  for (const ModelView* model : models) {
    if (!model->gpu()) continue;
    any_on_gpu_ = true;
    for (const ModelView::Array& array : model->arrays()) {
      if (NeedsHostCopy(array)) host_bytes += RoundUp(array.size, kAlignment);
    }
  }
  host_memory_ = std::make_unique_for_overwrite<std::byte[]>(host_bytes);

  for (size_t i = 0; i < updates.size(); ++i) {
    round.updates[i].tensors = PlaceInputs(*updates[i]);
    round.updates[i].dtypes = DTypesOf(*updates[i], round.schema);
  }
  if (reference != nullptr) round.reference = PlaceInputs(*reference);
  for (const ModelView::Array& array : out.arrays()) {
    out_.push_back(NeedsHostCopy(array) ? TakeHostMemory(array.size) : array.data);
    if (NeedsHostCopy(array)) to_device_.push_back({out_.back(), array.data, array.size});
  }
  if (any_on_gpu_) round.on_device = FindOnDevice(models, round.schema);
}

Status RoundMemory::CopyInputsFrom(Accelerator& gpu) const {
  return to_host_.empty() ? Status() : gpu.CopyToHost(to_host_);
}

Status RoundMemory::CopyOutputsTo(Accelerator& gpu) const {
  return to_device_.empty() ? Status() : gpu.CopyToDevice(to_device_);
}

TensorData RoundMemory::PlaceInputs(const ModelView& model) {
  TensorData tensors;
  tensors.reserve(model.arrays().size());
  for (const ModelView::Array& array : model.arrays()) {
    std::byte* start = NeedsHostCopy(array) ? TakeHostMemory(array.size) : array.data;
    if (NeedsHostCopy(array)) to_host_.push_back({array.data, start, array.size});
    tensors.push_back(start);
  }
  return tensors;
}

std::byte* RoundMemory::TakeHostMemory(size_t size) {
  return host_memory_.get() + std::exchange(taken_, taken_ + RoundUp(size, kAlignment));
}

}  // namespace fedagg::python
