#include "core/tensor/safetensors.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto views = fedagg::ParseSafetensors(fedagg::InputOf(data, size));
  fedagg::Inspect(views);
  if (!views.ok()) return 0;
  const auto model = fedagg::ToModel(*views);
  if (model.ok()) fedagg::Inspect(fedagg::TensorViews::Of(**model));
  return 0;
}
