#include "core/tensor/digest.h"

#include "core/base/checksum.h"

namespace fedagg {

uint64_t Digest(const TensorViews& tensors) {
  uint64_t sum = 0;
  for (size_t i = 0; const auto& [name, type] : tensors.schema->tensors()) {
    for (const Bytes piece : {AsBytes(name), AsBytes(Info(type.dtype).safetensors),
                              std::as_bytes(std::span(type.shape)), tensors.values[i++]}) {
      sum = Checksum(piece, sum);
    }
  }
  return sum;
}

}  // namespace fedagg
