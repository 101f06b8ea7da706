#pragma once

#include <span>

#include "core/base/result.h"
#include "core/crypto/secret_sharing.h"
#include "core/secure/messages.h"

namespace fedagg::secure {

// What the server has collected about one group.
struct Transcript {
  // Whether some member has shared its secrets, but is not in the sum.
  bool has_dropouts() const { return shared.size() > survivors.size(); }

  // Whether every secret has enough shares, if the members in `awaited` give theirs too.
  bool HasEnoughShares(const std::set<Member>& awaited = {}) const;

  GroupTerms terms;
  std::map<Member, Offer> shared;  // The members that have shared their secrets.
  std::set<Member> survivors;      // Those of them whose masked steps are in the sum.
  // The shares of each survivor's seed, and of each other member's key.
  std::map<Member, crypto::Shares> shares;
};

// Turns the sum of the survivors' masked steps into the sum of their steps. `context` is from
// ContextOf, and is read only if the group has dropouts. Fails if a secret cannot be recovered.
Status RemoveMasks(const Transcript& transcript, std::string_view context,
                   std::span<uint32_t> words);

}  // namespace fedagg::secure
