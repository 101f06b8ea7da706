#include "core/privacy/terms.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

double EpsilonOf(Mechanism mechanism, uint64_t rounds, double delta) {
  Accountant accountant;
  accountant.Add(mechanism, rounds);
  return accountant.Epsilon(delta);
}

// The expected figures are from Google's dp-accounting 0.7.0, with its default settings.
TEST(Accounting, IsExactWithoutSampling) {
  EXPECT_NEAR(EpsilonOf({1}, 1, 1e-5), 4.377178, 1e-6);
  EXPECT_NEAR(EpsilonOf({5}, 20, 1e-5), 3.848610, 1e-6);
  EXPECT_NEAR(EpsilonOf({10}, 100, 1e-6), 4.886554, 1e-6);
  EXPECT_NEAR(EpsilonOf({1}, 100, 1e-5), 91.817290, 1e-6);
  EXPECT_NEAR(NoiseMultiplierFor(8, 1e-5, 100, 1), 6.002291, 1e-6);
}

TEST(Accounting, WithSamplingIsNearTheRenyiFigureAndAboveTheTrueLoss) {
  struct Case {
    Mechanism mechanism;
    uint64_t rounds;
    double delta, by_renyi, by_loss_distribution;
  };
  for (const auto& [mechanism, rounds, delta, by_renyi, by_loss_distribution] :
       {Case{{1, 0.1}, 100, 1e-5, 7.903850, 7.046603},
        Case{{1, 0.01}, 1000, 1e-5, 2.101367, 1.828244},
        Case{{1.1, 0.01}, 10'000, 1e-5, 5.632011, 5.192620},
        Case{{0.8, 0.001}, 2000, 1e-7, 1.811704, 0.807137}}) {
    const double epsilon = EpsilonOf(mechanism, rounds, delta);
    EXPECT_NEAR(epsilon, by_renyi, by_renyi / 100);
    EXPECT_GT(epsilon, by_loss_distribution);
  }
}

TEST(Accounting, IsMonotonicOverTheWholeRangeOfItsSettings) {
  EXPECT_EQ(Accountant().Epsilon(1e-5), 0);
  for (const double rate : {1e-9, 0.01, 0.999, 1.0}) {
    double with_less_noise = INFINITY;
    for (const double noise : {1e-12, 1e-3, 0.1, 0.5, 2.0, 100.0, 1e12}) {
      const double epsilon = EpsilonOf({noise, rate}, 10, 1e-15);
      EXPECT_TRUE(epsilon >= 0 && epsilon <= with_less_noise) << noise << " at " << rate;
      EXPECT_LE(epsilon, EpsilonOf({noise, rate}, 11, 1e-15)) << noise << " at " << rate;
      EXPECT_LE(epsilon, EpsilonOf({noise}, 10, 1e-15)) << noise << " at " << rate;
      with_less_noise = epsilon;
    }
  }
}

TEST(Accounting, ABudgetAllowsExactlyItsRounds) {
  for (const std::optional<double> rate : {std::optional<double>(), std::optional(0.05)}) {
    for (const uint64_t rounds : {1, 7, 300}) {
      const auto terms = PrivacyTerms::Settle({.clip = 1, .epsilon = 3, .sample_rate = rate},
                                              rounds, /*can_replace=*/!rate);
      ASSERT_THAT(terms, IsOk());
      PrivacyLoss loss;
      uint64_t allowed = 0;
      for (; terms->AllowsAnother(loss); ++allowed) loss.Add(terms->release);
      EXPECT_EQ(allowed, rounds);
      EXPECT_THAT(loss.Epsilon(terms->delta), testing::AllOf(testing::Gt(2.999), testing::Le(3)));
    }
  }
}

TEST(Accounting, FollowsTheClientThatWasInTheMostReleases) {
  PrivacyLoss loss;
  using Names = std::vector<std::string>;
  for (const Names& names : {Names{"a", "b"}, Names{"c", "d"}, Names{"a", "c"}}) {
    loss.Add({.noise_multiplier = 4, .sensitivity = 2, .clients = names});
  }
  EXPECT_DOUBLE_EQ(loss.Epsilon(1e-5), EpsilonOf({2}, 2, 1e-5));
  loss.Add({.noise_multiplier = 2});
  EXPECT_DOUBLE_EQ(loss.Epsilon(1e-5), EpsilonOf({2}, 3, 1e-5));
}

TEST(Accounting, AnEpsilonIsShownRoundedUp) { EXPECT_EQ(FormatEpsilon(1.0001), "1.001"); }

}  // namespace
}  // namespace fedagg
