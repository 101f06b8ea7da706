#pragma once

#include <map>
#include <optional>
#include <string>

#include "proto/mqtt/envelope.pb.h"

namespace fedagg::mqtt {

// A 64-bit integer becomes a string of digits. A number that is not finite becomes "NaN",
// "Infinity" or "-Infinity".
std::string ToJson(const google::protobuf::Message& envelope);

// Returns false if the JSON is not valid. Unknown keys are ignored.
bool FromJson(const std::string& json, google::protobuf::Message& envelope);

// Puts the envelopes of one direction of a stream back in order, and drops duplicates.
template <typename Envelope>
class Sequencer {
 public:
  // An envelope is also dropped if it is too far ahead, or too large to hold. The gap then blocks
  // the stream, and the silence makes the client open a new stream.
  static constexpr uint64_t kMaxAhead = 16;
  static constexpr size_t kMaxHeldBytes = size_t{1} << 20;

  void Add(Envelope&& envelope) {
    const uint64_t number = envelope.sequence();
    if (number < next_ || number - next_ > kMaxAhead) return;
    if (number == next_ || envelope.ByteSizeLong() <= kMaxHeldBytes)
      held_.try_emplace(number, std::move(envelope));
  }

  // Returns the next envelope in order, if it has arrived.
  std::optional<Envelope> Take() {
    auto entry = held_.extract(next_);
    if (entry.empty()) return std::nullopt;
    ++next_;
    return std::move(entry.mapped());
  }

 private:
  uint64_t next_ = 1;
  std::map<uint64_t, Envelope> held_;
};

}  // namespace fedagg::mqtt
