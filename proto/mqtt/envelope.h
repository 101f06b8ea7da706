#pragma once

#include <map>
#include <optional>
#include <string>

#include "proto/mqtt/envelope.pb.h"

namespace fedagg::mqtt {

// A 64-bit integer is a string of its digits, and a number that is not finite "NaN", "Infinity" or
// "-Infinity".
std::string ToJson(const google::protobuf::Message& envelope);

// Keys that it does not know are ignored.
bool FromJson(const std::string& json, google::protobuf::Message& envelope);

// Puts one direction of a stream back in order, and drops repeats.
template <typename Envelope>
class Sequencer {
 public:
  // One that is too far ahead, or too large to hold, is dropped too. The gap then silences the
  // stream, which gets it replaced.
  static constexpr uint64_t kMaxAhead = 16;
  static constexpr size_t kMaxHeldBytes = size_t{1} << 20;

  void Add(Envelope&& envelope) {
    const uint64_t number = envelope.sequence();
    if (number < next_ || number - next_ > kMaxAhead) return;
    if (number == next_ || envelope.ByteSizeLong() <= kMaxHeldBytes)
      held_.try_emplace(number, std::move(envelope));
  }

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
