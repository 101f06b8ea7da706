#include "core/tensor/numpy_files.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const fedagg::Bytes file = fedagg::InputOf(data, size);
  fedagg::Inspect(fedagg::AsText(file).starts_with("PK") ? fedagg::ParseNpz(file)
                                                         : fedagg::ParseNpy(file));
  return 0;
}
