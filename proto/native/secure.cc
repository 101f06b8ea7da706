#include "proto/native/secure.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/base/overloaded.h"
#include "core/crypto/hash.h"
#include "core/crypto/key_agreement.h"
#include "core/secure/participant.h"

namespace fedagg::native {
namespace {

constexpr size_t kHashDigits = 64;

void Fill(const secure::Parcels& parcels, v1::Parcels& out) {
  for (const auto& [member, bytes] : parcels) {
    v1::Parcels::Parcel& parcel = *out.add_parcels();
    parcel.set_member(member);
    parcel.set_data(bytes);
  }
}

void Fill(const secure::PublicKeys& keys, v1::PublicKeys& out) {
  out.set_channel(keys.channel);
  out.set_mask(keys.mask);
}

void Fill(const secure::ShareRequest& request, v1::SecureRequest::Share& out) {
  const secure::GroupTerms& terms = request.terms;
  out.set_size(terms.size);
  out.mutable_ranges()->assign(terms.ranges.begin(), terms.ranges.end());
  out.set_max_weight(terms.max_weight.value_or(0));
  out.set_total_weight(terms.total_weight);
  out.set_member(request.member);
  for (const auto& [member, keys] : request.neighbours) {
    v1::SecureRequest::Neighbour& neighbour = *out.add_neighbours();
    neighbour.set_member(member);
    Fill(keys, *neighbour.mutable_keys());
  }
}

// In the protocol, 0 stands for no value.
Result<std::optional<double>> PositiveOrAbsent(double number) {
  if (number == 0) return std::nullopt;
  if (number >= 1e-100 && std::isfinite(number)) return number;
  return Fail("{} is not a usable clip or weight", number);
}

Result<secure::Parcels> ParcelsIn(const v1::Parcels& sent, size_t size) {
  secure::Parcels parcels;
  for (const auto& parcel : sent.parcels()) {
    if (parcel.data().size() != size || !parcels.emplace(parcel.member(), parcel.data()).second) {
      return Fail("a share has the wrong size, or is repeated");
    }
  }
  return parcels;
}

Result<secure::Request> ShareRequestIn(const v1::SecureRequest::Share& share) {
  secure::ShareRequest request{
      .terms = {.size = share.size(),
                .ranges = {share.ranges().begin(), share.ranges().end()},
                .max_weight = FEDAGG_TRY(PositiveOrAbsent(share.max_weight())),
                .total_weight = share.total_weight()},
      .member = share.member()};
  for (const auto& neighbour : share.neighbours()) {
    request.neighbours[neighbour.member()] = {neighbour.keys().channel(), neighbour.keys().mask()};
  }
  return request;
}

// An unusable key is refused here, because it would make every neighbour of its owner fail.
Result<secure::Reply> OfferIn(const v1::SecureReply::Offer& sent, const secure::FitTerms& terms) {
  secure::Offer offer{.keys = {sent.keys().channel(), sent.keys().mask()},
                      .seed_hash = sent.seed_hash(),
                      .ranges = {sent.ranges().begin(), sent.ranges().end()}};
  if (std::ssize(offer.ranges) != std::ranges::count(terms.summed, true) ||
      offer.seed_hash.size() != kHashDigits || !crypto::IsUsablePublicKey(offer.keys.channel) ||
      !crypto::IsUsablePublicKey(offer.keys.mask)) {
    return Fail("its answer has no usable keys for secure aggregation");
  }
  return offer;
}

}  // namespace

// Whoever knows a session's id may resume that session, so only its hash is kept.
std::optional<secure::ClientTerms> ClientTermsIn(const v1::Hello& hello) {
  if (!hello.masks()) return std::nullopt;
  return secure::ClientTerms{hello.min_cohort(), crypto::Sha256(hello.session()).substr(0, 32)};
}

v1::SecureRequest ToProto(const secure::Request& request) {
  v1::SecureRequest out;
  std::visit(
      Overloaded{[&](const secure::FitTerms& terms) {
                   out.mutable_fit()->set_clip(terms.clip.value_or(0));
                   for (const bool flag : terms.summed) out.mutable_fit()->add_summed(flag);
                 },
                 [&](const secure::ShareRequest& share) { Fill(share, *out.mutable_share()); },
                 [&](const secure::MaskRequest& mask) { Fill(mask.shares, *out.mutable_mask()); },
                 [&](const secure::UnmaskRequest& unmask) {
                   out.mutable_unmask()->mutable_survivors()->Add(unmask.survivors.begin(),
                                                                  unmask.survivors.end());
                 }},
      request);
  return out;
}

v1::SecureReply ToProto(const secure::Reply& reply) {
  v1::SecureReply out;
  if (const auto* offer = std::get_if<secure::Offer>(&reply)) {
    v1::SecureReply::Offer& sent = *out.mutable_offer();
    Fill(offer->keys, *sent.mutable_keys());
    sent.set_seed_hash(offer->seed_hash);
    sent.mutable_ranges()->assign(offer->ranges.begin(), offer->ranges.end());
  } else {
    Fill(std::get<secure::Parcels>(reply), *out.mutable_parcels());
  }
  return out;
}

Result<secure::Request> FromProto(const v1::SecureRequest& request) {
  if (request.has_fit()) {
    const auto& summed = request.fit().summed();
    return secure::FitTerms{{summed.begin(), summed.end()},
                            FEDAGG_TRY(PositiveOrAbsent(request.fit().clip()))};
  }
  if (request.has_share()) return ShareRequestIn(request.share());
  if (request.has_mask()) {
    return secure::MaskRequest{FEDAGG_TRY(ParcelsIn(request.mask(), secure::kSealedSharesBytes))};
  }
  if (!request.has_unmask()) return Fail("this kind of secure aggregation is unknown");
  const auto& survivors = request.unmask().survivors();
  return secure::UnmaskRequest{{survivors.begin(), survivors.end()}};
}

Result<secure::Reply> FromProto(const v1::SecureReply& reply, const secure::Request& request) {
  if (const auto* terms = std::get_if<secure::FitTerms>(&request)) {
    return OfferIn(reply.offer(), *terms);
  }
  const auto* share = std::get_if<secure::ShareRequest>(&request);
  secure::Parcels parcels = FEDAGG_TRY(ParcelsIn(
      reply.parcels(), share != nullptr ? secure::kSealedSharesBytes : crypto::kShareBytes));
  if (share != nullptr &&
      !std::ranges::equal(std::views::keys(parcels), std::views::keys(share->neighbours))) {
    return Fail("its shares are not for its neighbours");
  }
  return parcels;
}

}  // namespace fedagg::native
