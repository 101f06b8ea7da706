#include "proto/mqtt/parts.h"

#include "core/text/units.h"

namespace fedagg::mqtt {
namespace {

// The space for the keys and the two 64-bit numbers in the JSON of a part's envelope.
constexpr size_t kPartOverheadBytes = 128;

}  // namespace

Result<std::vector<v1::Part>> SplitIntoParts(std::string_view json, const PayloadLimit& limit) {
  const std::string message = fmt::format("a message of {}", FormatSize(json.size()));
  if (json.size() > kMaxEnvelopeJsonBytes) {
    return Fail("{} is over the limit of {}", message, FormatSize(kMaxEnvelopeJsonBytes));
  }
  // Base64 turns three bytes into four.
  const size_t part_bytes =
      (std::max(limit.max_bytes, kPartOverheadBytes) - kPartOverheadBytes) / 4 * 3;
  if (!limit.peer_takes_parts || json.size() > part_bytes * kMaxParts) {
    return Fail("{} does not fit the broker's packets, which hold {}{}", message,
                FormatSize(limit.max_bytes),
                limit.peer_takes_parts
                    ? fmt::format(", even in {} parts: raise its maximum packet size", kMaxParts)
                    : ": raise its maximum packet size, or use a fedagg after 0.1.0 at both ends");
  }
  std::vector<v1::Part> parts;
  for (size_t at = 0; at < json.size(); at += part_bytes) {
    v1::Part& part = parts.emplace_back();
    part.set_data(std::string(json.substr(at, part_bytes)));
    part.set_last(at + part_bytes >= json.size());
  }
  return parts;
}

}  // namespace fedagg::mqtt
