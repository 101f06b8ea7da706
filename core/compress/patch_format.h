#pragma once

#include <memory>
#include <vector>

#include "core/compress/codec.h"
#include "core/tensor/model.h"

namespace fedagg {

// What a patch holds for one tensor.
enum class Coding {
  kWhole,   // Its values.
  kStep,    // The difference from the base, in the blocks of a codec.
  kFrozen,  // Nothing, because the tensor never changes.
};

// A patch turns one model, its base, into another model of the same schema. It holds one part for
// each tensor, in order. In memory and on the network, a patch is a model with one tensor of bytes.
struct PatchFormat {
  // Chooses the codings for `model`. `buffers` and `frozen` have one flag for each tensor. Only a
  // trained tensor of floats becomes a step, and only if it is finite and not small.
  static PatchFormat For(const Model& model, Codec codec, const std::vector<bool>& buffers,
                         const std::vector<bool>& frozen);

  // Fails unless there is a coding for each tensor, and each step is of floats and has a codec.
  Status Check() const;

  // The format that has every tensor whole, except for the frozen tensors.
  PatchFormat WithoutSteps() const;

  bool has(Coding coding) const;
  size_t ValuesIn(size_t tensor) const;  // A complex number counts as two values.
  size_t BytesOf(size_t tensor) const;   // The size of the tensor's part of a patch.
  size_t size() const;                   // The size of a patch.

  std::shared_ptr<const Schema> schema;
  Codec codec = Codec::kNone;
  std::vector<Coding> codings;
};

// The schema of a patch of `size` bytes.
Result<std::shared_ptr<const Schema>> PatchSchema(uint64_t size);

// Two sides compare these checksums to know that they hold the same values.
struct ModelChecksums {
  static ModelChecksums Of(const Model& model, const PatchFormat& format);

  uint64_t frozen = 0;  // Of only the frozen tensors.
  uint64_t all = 0;
};

}  // namespace fedagg
