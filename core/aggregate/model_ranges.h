#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/backend/backend.h"
#include "core/tensor/model.h"

// Splits a model into the arrays that a back end works on.
namespace fedagg {

// A contiguous part of a model with one dtype. Either all of its tensors are buffers, or none is.
struct ModelRange {
  // As in Block.
  bool IsTrained() const { return IsFloat(segment.dtype) && !buffer; }
  bool IsStatistic() const { return !IsTrained() && !IsOpaque(segment.dtype); }

  Segment segment;
  bool buffer;
};

// `buffers` has one flag for each tensor.
std::vector<ModelRange> SplitByRole(const Schema& schema, const std::vector<bool>& buffers);

// A model together with its mirrors on the back end's devices. Each range of floats gets a mirror
// if the devices have memory for it. On the CPU there are no mirrors, and copying does nothing.
class MirroredModel {
 public:
  static Result<MirroredModel> Make(Backend& backend, std::span<const ModelRange> ranges,
                                    std::shared_ptr<const Model> model);

  const Model& operator*() const { return *model_; }

  // Starts to copy the model to its mirrors.
  Status Upload();

  // Copies the mirrors back to the model, which the caller passes again as writable.
  Status Download(Model& same_model);

 private:
  std::shared_ptr<const Model> model_;
  std::vector<std::pair<Segment, std::unique_ptr<Mirror>>> mirrors_;
};

}  // namespace fedagg
