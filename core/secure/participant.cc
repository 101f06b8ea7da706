#include "core/secure/participant.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/crypto/hash.h"
#include "core/crypto/key_agreement.h"
#include "core/secure/graph.h"
#include "core/secure/masks.h"

namespace fedagg::secure {

Participant::Participant(Step step, int64_t examples, size_t min_cohort)
    : step_(std::move(step)),
      examples_(examples),
      min_cohort_(std::max<size_t>(min_cohort, kMinGroupSize)) {}

Offer Participant::MakeOffer() const {
  return {.keys = {crypto::PublicKeyOf(channel_key_), crypto::PublicKeyOf(mask_key_)},
          .seed_hash = crypto::Sha256(seed_),
          .ranges = step_->ranges()};
}

// The stage stays kDone unless the caller succeeds, and sets the next stage.
Status Participant::EndStage(Stage expected) {
  if (std::exchange(stage_, Stage::kDone) == expected) return {};
  return Fail("the request is out of turn, or was answered already");
}

Status Participant::CheckCohort(size_t members) const {
  if (members >= min_cohort_) return {};
  return Fail("it demands a sum of at least {} clients, but this one has {}", min_cohort_, members);
}

Status Participant::CheckGroup(const ShareRequest& request) const {
  const auto& [terms, member, neighbours] = request;
  FEDAGG_TRY(CheckCohort(terms.size));
  if (terms.size > kMaxGroupSize || member >= terms.size ||
      !std::ranges::equal(std::views::keys(neighbours), Graph(terms.size).NeighboursOf(member))) {
    return Fail("its neighbours are not those of a group of {}", terms.size);
  }
  if (!std::ranges::equal(terms.ranges, step_->ranges(), std::greater_equal())) {
    return Fail("the group's ranges would cut off its step");
  }
  const double weight = terms.WeightOf(examples_);
  if (weight > 0 && weight <= terms.total_weight) return {};
  return Fail("its weight is not in the total");
}

Result<std::string> Participant::ChannelKey(Member from, Member to) const {
  const Member other = from == group_.member ? to : from;
  const auto key = crypto::AgreeOnKey(channel_key_, group_.neighbours.at(other).channel,
                                      fmt::format("fedagg shares from {} to {}", from, to));
  if (!key) return Fail("the key of member {} is not usable", other);
  return *key;
}

Result<Parcels> Participant::Share(const ShareRequest& request) {
  FEDAGG_TRY(EndStage(Stage::kOffered));
  FEDAGG_TRY(CheckGroup(request));
  group_ = request;
  const Graph graph(group_.terms.size);
  const Member self = group_.member;
  std::vector<Member> holders = graph.NeighboursOf(self);
  holders.push_back(self);
  const crypto::Shares of_seed = crypto::SplitSecret(seed_, holders, graph.threshold());
  const crypto::Shares of_key = crypto::SplitSecret(mask_key_, holders, graph.threshold());
  held_[self] = {of_seed.at(self), of_key.at(self)};
  Parcels sealed;
  for (const Member neighbour : std::views::keys(group_.neighbours)) {
    const std::string key = FEDAGG_TRY(ChannelKey(self, neighbour));
    sealed[neighbour] = crypto::EncryptOnce(key, of_seed.at(neighbour) + of_key.at(neighbour));
  }
  stage_ = Stage::kShared;
  return sealed;
}

// A neighbour whose shares do not decrypt still gets its mask. Otherwise one member could make the
// others leave, and the rest of its shares may be enough.
Result<Model> Participant::Mask(const MaskRequest& request) {
  FEDAGG_TRY(EndStage(Stage::kShared));
  const Step step = *std::exchange(step_, std::nullopt);
  const GroupTerms& terms = group_.terms;
  const std::string context = ContextOf(HashOf(step.base()), step.terms(), terms);
  std::vector<secure::Mask> masks = {{seed_}};
  for (const auto& [neighbour, sealed] : request.shares) {
    const auto keys = group_.neighbours.find(neighbour);
    if (keys == group_.neighbours.end()) return Fail("member {} is not its neighbour", neighbour);
    masks.push_back(
        FEDAGG_TRY(PairMask(group_.member, mask_key_, neighbour, keys->second.mask, context)));
    const std::string key = FEDAGG_TRY(ChannelKey(neighbour, group_.member));
    const auto shares = crypto::Decrypt(key, sealed);
    if (!shares || sealed.size() != kSealedSharesBytes) continue;
    held_[neighbour] = {shares->substr(0, crypto::kShareBytes),
                        shares->substr(crypto::kShareBytes)};
  }
  if (held_.size() < Graph(terms.size).threshold()) {
    return Fail("too few of its neighbours gave it their shares");
  }
  // On a ring, a member cannot know how many others have shared.
  if (group_.neighbours.size() + 1 == terms.size) FEDAGG_TRY(CheckCohort(held_.size()));
  Model masked = FEDAGG_TRY(step.Encode(terms, terms.WeightOf(examples_) / terms.total_weight));
  ApplyMasks(masks, masked.values<uint32_t>(0));
  stage_ = Stage::kMasked;
  return masked;
}

Result<Parcels> Participant::Unmask(const UnmaskRequest& request) {
  FEDAGG_TRY(EndStage(Stage::kMasked));
  const std::set<Member>& survivors = request.survivors;
  FEDAGG_TRY(CheckCohort(survivors.size()));
  if (!survivors.contains(group_.member) || *survivors.rbegin() >= group_.terms.size) {
    return Fail("the list of survivors is not of its group");
  }
  const auto has_survived = [&](const auto& held) { return survivors.contains(held.first); };
  if (std::ranges::count_if(held_, has_survived) < Graph(group_.terms.size).threshold()) {
    return Fail("too few of its neighbours are in the sum");
  }
  Parcels revealed;
  for (auto& [member, shares] : std::exchange(held_, {})) {
    revealed[member] = std::move(survivors.contains(member) ? shares.of_seed : shares.of_key);
  }
  return revealed;
}

}  // namespace fedagg::secure
