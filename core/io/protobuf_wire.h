#pragma once

#include <cstdint>
#include <string>

#include "core/base/result.h"
#include "core/base/rope.h"

// A small part of Protobuf's wire format. It takes tensors out of a message, and puts them into a
// message, without the copies that generated code makes. All other fields use generated code.
namespace fedagg::wire {

struct Field {
  uint64_t number;
  bool delimited;  // Whether the field is a message, a string or bytes.
  Rope payload;    // The contents of a delimited field.
  Rope whole;
};

// Removes and returns the first field. The message must not be empty.
Result<Field> TakeField(Rope& message);

struct FieldStart {
  uint64_t number;
  bool delimited;
  uint64_t bytes_left;  // The rest of the field. In a delimited field, these are its contents.
};

// TakeFieldStart reads this many bytes at most.
inline constexpr size_t kMaxFieldStartBytes = 20;

// Removes the first field's tag, and any varint after it. The rest of the field may be absent.
Result<FieldStart> TakeFieldStart(Rope& message);

// Returns the tag and the length that come before a delimited field's `size` bytes.
std::string FieldHeader(uint32_t number, size_t size);

}  // namespace fedagg::wire
