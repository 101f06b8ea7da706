#pragma once

#include <memory>
#include <vector>

#include "core/aggregate/raw_round.h"

namespace fedagg::bench {

// Splits a model of one tensor into the 102 float tensors of a ResNet-18's state_dict. The tensors
// have that model's names, and sizes in the same proportions.
class StateDict {
 public:
  static Result<StateDict> Make(DType dtype, size_t values);

  // The result refers to this object's schema.
  RawRound Cut(const RawRound& whole) const;

  template <typename Byte>
  std::vector<Byte*> Cut(Byte* whole) const {
    std::vector<Byte*> tensors;
    for (size_t i = 0; i < schema_->tensors().size(); whole += schema_->extent(i++).size) {
      tensors.push_back(whole);
    }
    return tensors;
  }

 private:
  explicit StateDict(std::shared_ptr<const Schema> schema) : schema_(std::move(schema)) {}

  std::shared_ptr<const Schema> schema_;
};

}  // namespace fedagg::bench
