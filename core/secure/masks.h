#pragma once

#include <span>
#include <string>

#include "core/secure/messages.h"
#include "core/tensor/model.h"

namespace fedagg::secure {

// Pseudo-random words that are added or subtracted modulo 2^32.
struct Mask {
  Mask Inverse() const { return {key, !subtracts}; }

  std::string key;
  bool subtracts = false;
};

void ApplyMasks(std::span<const Mask> masks, std::span<uint32_t> words);

// The SHA-256 of a model's layout and values.
std::string HashOf(const Model& model);

// A hash of everything that the members of a group must have in common. Each mask between two
// members depends on it. So a server that sends different models to single out a client gets noise.
std::string ContextOf(std::string_view model_hash, const FitTerms& fit, const GroupTerms& group);

// The mask that `member` applies for `neighbour`, whose own mask for `member` is the inverse.
Result<Mask> PairMask(Member member, std::string_view private_key, Member neighbour,
                      std::string_view public_key, std::string_view context);

}  // namespace fedagg::secure
