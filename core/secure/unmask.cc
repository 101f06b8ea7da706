#include "core/secure/unmask.h"

#include <algorithm>
#include <ranges>

#include "core/crypto/hash.h"
#include "core/crypto/key_agreement.h"
#include "core/secure/graph.h"
#include "core/secure/masks.h"

namespace fedagg::secure {

bool Transcript::HasEnoughShares(const std::set<Member>& awaited) const {
  const Graph graph(terms.size);
  return std::ranges::all_of(std::views::keys(shared), [&](Member owner) {
    size_t count = shares.contains(owner) ? shares.at(owner).size() : 0;
    count += awaited.count(owner);
    for (const Member holder : graph.NeighboursOf(owner)) count += awaited.count(holder);
    return count >= graph.threshold();
  });
}

Status RemoveMasks(const Transcript& transcript, std::string_view context,
                   std::span<uint32_t> words) {
  const auto& [terms, shared, survivors, shares] = transcript;
  const Graph graph(terms.size);
  const Error wrong_share = Fail("a client gave a wrong share of a secret");
  std::vector<Mask> masks;
  for (const auto& [member, offer] : shared) {
    if (!shares.contains(member)) return Fail("a secret has no shares");
    const auto secret = crypto::RecoverSecret(shares.at(member), graph.threshold());
    if (!secret) return wrong_share;
    if (survivors.contains(member)) {
      if (crypto::Sha256(*secret) != offer.seed_hash) return wrong_share;
      masks.push_back(Mask{*secret}.Inverse());
      continue;
    }
    if (crypto::PublicKeyOf(*secret) != offer.keys.mask) return wrong_share;
    // These are the masks that the member would have applied. They cancel its neighbours' masks.
    for (const Member neighbour : graph.NeighboursOf(member)) {
      if (!survivors.contains(neighbour)) continue;
      const std::string& key = shared.at(neighbour).keys.mask;
      masks.push_back(FEDAGG_TRY(PairMask(member, *secret, neighbour, key, context)));
    }
  }
  // Each mask that is being applied holds a cipher, so a large group's are applied in batches.
  constexpr size_t kBatch = 128;
  for (size_t first = 0; first < masks.size(); first += kBatch) {
    ApplyMasks(std::span(masks).subspan(first, std::min(kBatch, masks.size() - first)), words);
  }
  return {};
}

}  // namespace fedagg::secure
