#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/result.h"
#include "proto/mqtt/envelope.h"

// An envelope that is larger than the broker's packets is sent in parts. The usual reason is a
// model's long list of tensors.
namespace fedagg::mqtt {

inline constexpr size_t kMaxEnvelopeJsonBytes = size_t{32} << 20;

// More parts could overflow a broker's queue for one subscriber. In mosquitto that holds 1,000.
inline constexpr size_t kMaxParts = 512;

// What one direction of a stream can carry.
struct PayloadLimit {
  size_t max_bytes = kMaxEnvelopeJsonBytes;
  bool peer_takes_parts = false;
};

// Splits an envelope's JSON into parts whose own envelopes are within the limit. Fails if that is
// not possible.
Result<std::vector<v1::Part>> SplitIntoParts(std::string_view json, const PayloadLimit& limit);

// Turns the envelopes of one direction of a stream into payloads.
template <typename Envelope>
class StreamEncoder {
 public:
  explicit StreamEncoder(uint64_t stream) : stream_(stream) {}

  std::string Unnumbered(Envelope envelope) const {
    envelope.set_stream(stream_);
    return ToJson(envelope);
  }

  // Numbers the envelope, and returns it as one payload, or in parts if it is over the limit. A
  // failure does not use up a number.
  Result<std::vector<std::string>> Numbered(Envelope envelope, const PayloadLimit& limit) {
    envelope.set_sequence(sent_ + 1);
    std::vector<std::string> payloads;
    std::string json = Unnumbered(std::move(envelope));
    if (json.size() <= std::min(limit.max_bytes, kMaxEnvelopeJsonBytes)) {
      ++sent_;
      payloads.push_back(std::move(json));
      return payloads;
    }
    std::vector<v1::Part> parts = FEDAGG_TRY(SplitIntoParts(json, limit));
    for (v1::Part& part : parts) {
      Envelope carrier;
      carrier.set_sequence(++sent_);
      *carrier.mutable_part() = std::move(part);
      payloads.push_back(Unnumbered(std::move(carrier)));
    }
    return payloads;
  }

 private:
  uint64_t stream_;
  uint64_t sent_ = 0;
};

// Reverses StreamEncoder::Numbered, even if the envelopes arrive repeated or out of order.
template <typename Envelope>
class StreamDecoder {
 public:
  void Add(Envelope&& envelope) { sequencer_.Add(std::move(envelope)); }

  // Returns the next whole envelope, if it has arrived. After a failure the stream must end.
  Result<std::optional<Envelope>> Take() {
    while (std::optional<Envelope> next = sequencer_.Take()) {
      if (!next->has_part()) return next;
      const v1::Part& part = next->part();
      if (++parts_ > kMaxParts || json_.size() + part.data().size() > kMaxEnvelopeJsonBytes) {
        return Fail("a message in parts is too long");
      }
      json_ += part.data();
      if (!part.last()) continue;
      parts_ = 0;
      if (Envelope whole; FromJson(std::exchange(json_, {}), whole)) return whole;
      return Fail("the parts of a message do not make one");
    }
    return std::nullopt;
  }

 private:
  Sequencer<Envelope> sequencer_;
  std::string json_;
  size_t parts_ = 0;
};

}  // namespace fedagg::mqtt
