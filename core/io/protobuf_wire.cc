#include "core/io/protobuf_wire.h"

namespace fedagg::wire {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

Error Malformed() { return Fail("the message is not valid Protobuf"); }

Result<uint64_t> TakeVarint(Rope& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = std::to_integer<uint64_t>(bytes.TakeByte());
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  return Malformed();
}

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// Consumes any varint after the field's tag, and returns how many bytes of the field remain.
Result<uint64_t> TakeSize(uint64_t wire_type, Rope& bytes) {
  switch (wire_type) {
    case kVarint:
      FEDAGG_TRY(TakeVarint(bytes));
      return 0U;
    case kFixed64:
      return 8U;
    case kDelimited:
      return TakeVarint(bytes);
    case kFixed32:
      return 4U;
    default:
      return Malformed();
  }
}

}  // namespace

Result<FieldStart> TakeFieldStart(Rope& message) {
  const uint64_t tag = FEDAGG_TRY(TakeVarint(message));
  return FieldStart{tag >> 3, (tag & 7) == kDelimited, FEDAGG_TRY(TakeSize(tag & 7, message))};
}

Result<Field> TakeField(Rope& message) {
  Rope whole = message;
  const FieldStart start = FEDAGG_TRY(TakeFieldStart(message));
  if (start.bytes_left > message.size()) return Malformed();
  const Rope payload = message.Take(start.bytes_left);
  return Field{start.number, start.delimited, payload, whole.Take(whole.size() - message.size())};
}

std::string FieldHeader(uint32_t number, size_t size) {
  std::string header;
  AppendVarint(number << 3 | kDelimited, header);
  AppendVarint(size, header);
  return header;
}

}  // namespace fedagg::wire
