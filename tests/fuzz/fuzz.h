#pragma once

#include <cstdint>

#include "core/base/check.h"
#include "core/base/checksum.h"
#include "core/tensor/tensor_views.h"

// libFuzzer's entry, which each target defines.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace fedagg {

inline Bytes InputOf(const uint8_t* data, size_t size) {
  return std::as_bytes(std::span(data, size));
}

// A parser's result must have the sizes that it claims, and every byte of it must be readable.
inline void Inspect(const Result<TensorViews>& views) {
  for (size_t i = 0; views.ok() && i < views->values.size(); ++i) {
    FEDAGG_CHECK(views->values[i].size() == views->schema->extent(i).size);
    Checksum(views->values[i]);
  }
}

}  // namespace fedagg
