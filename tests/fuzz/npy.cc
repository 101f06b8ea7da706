#include "core/model_files/numpy_files.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const fedagg::Bytes file = fedagg::InputOf(data, size);
  const auto schema = fedagg::ReadNumpySchema(file);
  if (schema.ok()) fedagg::Inspect(fedagg::ReadNumpyValues(file, *schema));
  return 0;
}
