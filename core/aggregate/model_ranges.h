#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/backend/backend.h"
#include "core/tensor/model.h"

// The arrays in which a back end sees a model.
namespace fedagg {

// A stretch of a model's memory that holds only buffers, or none.
struct ModelRange {
  Segment segment;
  bool buffer;
};

// `buffers` has a flag per tensor.
std::vector<ModelRange> SplitByRole(const Schema& schema, const std::vector<bool>& buffers);

// A model, with a mirror of each stretch of floats for which the back end has a device with room.
class MirroredModel {
 public:
  static Result<MirroredModel> Make(Backend& backend, std::span<const ModelRange> stretches,
                                    std::shared_ptr<const Model> model);

  const Model& operator*() const { return *model_; }

  Status Upload();
  Status Download(Model& same_model);

 private:
  std::shared_ptr<const Model> model_;
  std::vector<std::pair<Segment, std::unique_ptr<Mirror>>> mirrors_;
};

}  // namespace fedagg
