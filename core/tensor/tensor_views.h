#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/buffer.h"
#include "core/tensor/model.h"

namespace fedagg {

// Views of the tensors of a file, little-endian and in C order, at any alignment. Most views point
// into the file's own bytes, which must outlive this object.
struct TensorViews {
  static TensorViews Of(const Model& model) {
    TensorViews views{model.shared_schema()};
    for (size_t i = 0; i < model.schema().tensors().size(); ++i) {
      views.values.push_back(model.tensor(i));
    }
    return views;
  }

  std::shared_ptr<const Schema> schema;
  std::vector<Bytes> values;
  std::map<std::string, std::string> metadata;
  std::vector<Buffer> converted;  // Owns the values that had to be inflated or converted.
};

}  // namespace fedagg
