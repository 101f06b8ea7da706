#pragma once

#include <cstdint>
#include <string>

#include "core/base/result.h"
#include "core/base/rope.h"

// Just enough of Protobuf's encoding to take tensors out of a message, and put them into one,
// without the copies that generated code makes. Everything else goes through generated code.
namespace fedagg::wire {

struct Field {
  uint64_t number;
  bool delimited;  // A message, string or bytes.
  Rope payload;    // Of a delimited field.
  Rope whole;
};

// Removes the first field of a message that is not empty.
Result<Field> TakeField(Rope& message);

// What precedes a delimited field's `size` bytes.
std::string FieldHeader(uint32_t number, size_t size);

}  // namespace fedagg::wire
