#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

// What a server and a client tell each other in secure aggregation (SecAgg+: Bell and others,
// 2020). A group is the clients whose steps make one sum. docs/protocol.md gives the order of the
// messages.
namespace fedagg::secure {

// A client's position in its group.
using Member = uint32_t;

// For each tensor that is summed, an exponent e: no value of the step is further than 16^e from 0.
using Ranges = std::vector<uint8_t>;

// Comes with a fit. The client keeps its step, and answers with an Offer.
struct FitTerms {
  std::vector<bool> summed;    // For each tensor of the model, whether its step is in the sum.
  std::optional<double> clip;  // With differential privacy, the longest step.
};

// What a server knows of a client that can mask its steps, from when it joins.
struct ClientTerms {
  size_t min_cohort = 0;
  std::string process;  // The same for every connection of one client process.
};

struct PublicKeys {
  bool operator==(const PublicKeys&) const = default;

  std::string channel;  // For encrypting shares.
  std::string mask;     // For agreeing on the mask with each neighbour.
};

struct Offer {
  PublicKeys keys;
  std::string seed_hash;  // Of the seed of the client's own mask, to check that seed's recovery.
  Ranges ranges;
};

// What all members of a group must agree on. Otherwise their masks do not cancel.
struct GroupTerms {
  // A member's weight. Without `max_weight` the weights are equal.
  double WeightOf(int64_t examples) const {
    return max_weight ? std::min(static_cast<double>(examples), *max_weight) : 1;
  }

  uint32_t size = 0;
  Ranges ranges;
  std::optional<double> max_weight;
  // Each member's step is scaled by its share of this. It is at least the sum of their weights.
  double total_weight = 0;
};

// Bytes for, from or about other members.
using Parcels = std::map<Member, std::string>;

// The answer has the encrypted shares for each neighbour.
struct ShareRequest {
  GroupTerms terms;
  Member member;
  std::map<Member, PublicKeys> neighbours;
};

// Has the encrypted shares from each neighbour that gave any. The answer is the masked step.
struct MaskRequest {
  Parcels shares;
};

// Names the members whose masked steps are in the sum. The answer has a share of each survivor's
// seed, and a share of each other neighbour's key.
struct UnmaskRequest {
  std::set<Member> survivors;
};

using Request = std::variant<FitTerms, ShareRequest, MaskRequest, UnmaskRequest>;
using Reply = std::variant<Offer, Parcels>;

}  // namespace fedagg::secure
