// A client's side of secure aggregation, against a server that may lie.

#include <cmath>
#include <ranges>

#include "core/secure/graph.h"
#include "core/secure/masks.h"
#include "core/secure/participant.h"
#include "core/secure/unmask.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg::secure {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

SealedModel ModelOf(const Values& values) {
  return MakeModel({{{DType::kF64, {values.size()}}, values}});
}

// Plays the server. Member i's step is (i + 1, -scale).
class Group {
 public:
  explicit Group(uint32_t size, double scale = 1, size_t min_cohort = 0,
                 const SealedModel& base_of_first = ModelOf({0, 0})) {
    transcript.terms = {.size = size, .ranges = {0}, .total_weight = static_cast<double>(size)};
    for (Member i = 0; i < size; ++i) {
      Step step = *Step::Make(fit, i == 0 ? base_of_first : base, ModelOf({i + 1.0, -scale}));
      const Offer offer = members.emplace_back(std::move(step), 1, min_cohort).MakeOffer();
      transcript.terms.ranges[0] = std::max(transcript.terms.ranges[0], offer.ranges[0]);
      transcript.shared[i] = offer;
    }
  }

  ShareRequest RequestFor(Member member) const {
    ShareRequest request{transcript.terms, member};
    for (const Member other : Graph(transcript.terms.size).NeighboursOf(member)) {
      request.neighbours[other] = transcript.shared.at(other).keys;
    }
    return request;
  }

  void Share() {
    for (Member from = 0; from < members.size(); ++from) {
      const Parcels sealed = *members[from].Share(RequestFor(from));
      for (const auto& [to, shares] : sealed) mail[to][from] = shares;
    }
  }

  // The last `dropouts` members send no step.
  void Mask(size_t dropouts = 0) {
    for (Member member = 0; member + dropouts < members.size(); ++member) {
      const Model masked = *members[member].Mask({mail[member]});
      std::ranges::transform(sum, masked.values<uint32_t>(0), sum.begin(), std::plus());
      transcript.survivors.insert(member);
    }
  }

  // Returns the sum of the survivors' steps.
  Result<Values> Unmask() {
    for (const Member holder : transcript.survivors) {
      const Parcels shares = FEDAGG_TRY(members[holder].Unmask({transcript.survivors}));
      for (const auto& [owner, share] : shares) transcript.shares[owner].emplace(holder, share);
    }
    FEDAGG_TRY(RemoveMasks(transcript, ContextOf(HashOf(*base), fit, transcript.terms), sum));
    if (sum[2] != transcript.survivors.size()) return Fail("the masks did not cancel");
    Values steps(2);
    DecodeWords(std::span(sum).first(2), UnitOf(fit, transcript.terms, 0) * transcript.terms.size,
                steps);
    return steps;
  }

  const FitTerms fit{{true}};
  const SealedModel base = ModelOf({0, 0});
  std::vector<Participant> members;
  Transcript transcript;
  std::map<Member, Parcels> mail;
  std::vector<uint32_t> sum = std::vector<uint32_t>(4);
};

TEST(SecureSum, IsTheSurvivorsSumInAWholeGraphAndOnARing) {
  for (const auto& [size, dropouts] : {std::pair(2, 0), std::pair(7, 2), std::pair(102, 20)}) {
    Group group(size);
    group.Share();
    group.Mask(dropouts);
    const auto sum = group.Unmask();
    ASSERT_THAT(sum, IsOk());
    const double n = size - dropouts;
    EXPECT_THAT(*sum, ElementsAre(DoubleNear(n * (n + 1) / 2, 2e-3), DoubleNear(-n, 2e-3)));
  }
}

TEST(SecureSum, CutsOffNoStepOfAnySize) {
  for (const double scale : {16.0, 17.0, 1e9, 1e300}) {
    Group group(3, scale);
    EXPECT_THAT(Group(3, scale).members[0].Share({{3, {0}, {}, 3}, 0, {{1, {}}, {2, {}}}}),
                FailsWith("would cut off its step"));
    group.Share();
    group.Mask();
    EXPECT_NEAR(group.Unmask()->at(1), -3 * scale, 1e-7 * scale);
  }
  EXPECT_THAT(Step::Make({{true}}, ModelOf({-1e308}), ModelOf({1e308})), FailsWith("not finite"));
}

TEST(SecureSum, IsNoiseIfOneMemberGotAnotherModel) {
  Group group(4, 1, 0, ModelOf({0, 1e-300}));
  group.Share();
  group.Mask();
  EXPECT_THAT(group.Unmask(), FailsWith("did not cancel"));
}

TEST(SecureSum, NoticesAWrongShare) {
  Group group(4);
  group.Share();
  group.Mask(1);
  group.transcript.shares[3][0] = std::string(crypto::kShareBytes, 1);
  EXPECT_THAT(group.Unmask(), FailsWith("wrong share"));
}

TEST(SecureMember, NeverGivesBothSharesOfANeighbour) {
  Group group(7);
  group.Share();
  group.Mask();
  const std::set<Member> all = group.transcript.survivors;
  const std::set<Member> without_last(all.begin(), std::prev(all.end()));
  // The server tells some members that the last one is alive, and the rest that it is not.
  crypto::Shares of_seed;
  crypto::Shares of_key;
  for (Member holder = 0; holder < 7; ++holder) {
    const bool hears_alive = holder >= 3;
    Participant& member = group.members[holder];
    (hears_alive ? of_seed : of_key)[holder] =
        member.Unmask({hears_alive ? all : without_last})->at(6);
    EXPECT_THAT(member.Unmask({hears_alive ? without_last : all}), FailsWith("answered already"));
  }
  EXPECT_LT(std::max(of_seed.size(), of_key.size()), Graph(7).threshold());
  for (uint32_t size = kMinGroupSize; size <= 100; ++size) {
    EXPECT_GT(2 * Graph(size).threshold(), size);
  }
}

TEST(SecureMember, MasksItsStepOnlyOnceAndOnlyAmongEnoughNeighbours) {
  Group group(7);
  group.Share();
  EXPECT_THAT(group.members[0].Share(group.RequestFor(0)), FailsWith("answered already"));
  EXPECT_THAT(group.members[0].Mask({group.mail[0]}), FailsWith("out of turn"));
  EXPECT_THAT(group.members[1].Mask({group.mail[1]}), IsOk());
  EXPECT_THAT(group.members[1].Mask({group.mail[1]}), FailsWith("answered already"));
  EXPECT_THAT(group.members[2].Mask({}), FailsWith("too few"));
  // These shares were encrypted for another member.
  group.mail[4].erase(3);
  EXPECT_THAT(group.members[3].Mask({group.mail[4]}), FailsWith("too few"));
}

TEST(SecureMember, RefusesASmallCohortAndAThinGraph) {
  EXPECT_THAT(Group(4, 1, 5).members[0].Share(Group(4).RequestFor(0)), FailsWith("at least 5"));
  Group group(7, 1, 7);
  ShareRequest thin = group.RequestFor(0);
  thin.neighbours.erase(1);
  EXPECT_THAT(Group(7).members[0].Share(thin), FailsWith("not those of a group of 7"));
  group.Share();
  group.Mask(1);
  EXPECT_THAT(group.Unmask(), FailsWith("at least 7 clients, but this one has 6"));

  Group wary(7, 1, 7);
  wary.Share();
  wary.mail[0].erase(6);
  EXPECT_THAT(wary.members[0].Mask({wary.mail[0]}), FailsWith("at least 7"));

  Group modest(7);
  modest.Share();
  modest.Mask(3);
  EXPECT_THAT(modest.Unmask(), FailsWith("too few of its neighbours are in the sum"));
}

TEST(SecretSharing, NeedsExactlyItsThreshold) {
  const std::string secret = crypto::RandomKey();
  const std::vector<uint32_t> holders = {0, 1, 5, 77, 9999};
  crypto::Shares shares = crypto::SplitSecret(secret, holders, 3);
  EXPECT_NE(shares, crypto::SplitSecret(secret, holders, 3));
  for (; shares.size() >= 3; shares.erase(shares.begin())) {
    EXPECT_EQ(crypto::RecoverSecret(shares, 3), secret);
  }
  EXPECT_EQ(crypto::RecoverSecret(shares, 3), std::nullopt);
  EXPECT_NE(crypto::RecoverSecret(shares, 2), secret);
}

}  // namespace
}  // namespace fedagg::secure
