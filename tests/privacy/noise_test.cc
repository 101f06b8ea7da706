// The noise has no seed. So each limit here is set for a false alarm in under 1 of 10^7 runs.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/aggregate/aggregator.h"
#include "core/aggregate/privacy/gaussian_noise.h"
#include "core/backend/cpu/cpu_backend.h"
#include "core/privacy/accountant.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg {
namespace {

double NormalBelow(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

Values Draw(size_t count) {
  Values noise(count);
  GaussianNoise(1).AddTo(0, noise);
  return noise;
}

// For standard normal values that are independent, this is standard normal too.
double Correlation(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) /
         std::sqrt(static_cast<double>(a.size()));
}

TEST(Noise, IsNormalInItsBodyAndItsTails) {
  constexpr double kCount = 4e6;
  Values noise = Draw(kCount);
  std::ranges::sort(noise);
  double largest_gap = 0;  // Kolmogorov's statistic.
  for (double rank = 0; const double value : noise) {
    largest_gap = std::max(largest_gap, std::abs(++rank / kCount - NormalBelow(value)));
  }
  EXPECT_LT(largest_gap * std::sqrt(kCount), 3.1);
  for (const double edge : {2.0, 3.0, 4.0}) {
    const auto beyond = std::ranges::count_if(noise, [&](double x) { return std::abs(x) > edge; });
    const double expected = 2 * kCount * NormalBelow(-edge);
    EXPECT_NEAR(static_cast<double>(beyond), expected, 6.5 * std::sqrt(expected)) << edge;
  }
}

TEST(Noise, IsIndependentBetweenColumnsAndBetweenDraws) {
  constexpr size_t kCount = 1 << 20;
  const Values noise = Draw(2 * kCount);
  const std::span<const double> all(noise);
  for (const size_t lag : {1, 2, 4, 8, 512, 1024, 8192, 1 << 19}) {
    EXPECT_LT(std::abs(Correlation(all.first(kCount), all.subspan(lag))), 6.5) << lag;
  }
  EXPECT_LT(std::abs(Correlation(Draw(kCount), all)), 6.5);
}

TEST(Noise, OfAColumnDoesNotDependOnHowCallsDivideThem) {
  const GaussianNoise noise(3);
  Values whole(5000);
  Values in_parts(whole.size());
  noise.AddTo(0, whole);
  for (size_t first = 0; first < whole.size(); first += 625) {
    noise.AddTo(first, std::span(in_parts).subspan(first, 625));
  }
  EXPECT_EQ(whole, in_parts);
}

TEST(Noise, LeavesNothingOfAValueInTheLowBits) {
  Values values(1000, 1.0 / 3);
  GaussianNoise(1).AddTo(0, values);
  for (const double value : values) EXPECT_EQ(std::fmod(value, 0x1p-20), 0);
}

// An attacker sees a round's model, and guesses whether a canary client was in it. The rates of
// right and wrong guesses give a lower bound on epsilon. It holds for a Gaussian mechanism, whose
// two outputs are a number of deviations apart that those rates show (Nasr and others, 2023).
class Audit : public testing::TestWithParam<PipelineSpec> {
 protected:
  static constexpr size_t kTrials = 5000;
  static constexpr size_t kCohort = 5;
  static constexpr double kClip = 0.5;
  static constexpr double kDelta = 1e-5;

  static double EpsilonFor(double noise_multiplier) {
    Accountant accountant;
    accountant.Add({noise_multiplier});
    return accountant.Epsilon(kDelta);
  }

  static SealedModel Pair(double x) { return MakeModel({{{DType::kF32, {2}}, {x, -x}}}); }

  // Two of the other clients pull each way, so a trimmed mean keeps the canary's whole step. The
  // canary's step is far over the clip, and its weight is far over the others'.
  Values Observe(double noise_multiplier, bool has_canary) {
    PipelineSpec spec = GetParam();
    spec.privacy = {kClip, false, noise_multiplier, kCohort};
    const auto aggregator = *Aggregator::Make(*Pipeline::Make(spec), *cpu_, Pair(0));
    Values seen;
    for (size_t trial = 0; trial < kTrials; ++trial) {
      aggregator->SetGlobal(Pair(0));
      for (const char* name : {"a", "b"}) aggregator->Add(name, 1, Pair(-9));
      for (const char* name : {"c", "d"}) aggregator->Add(name, 1, Pair(9));
      if (has_canary) aggregator->Add("canary", 1e6, Pair(1000));
      const Values model = ValuesOf(*aggregator->Finish()->model, 0);
      seen.push_back(model[0] - model[1]);
    }
    return seen;
  }

  double LowerBoundOnEpsilon(double noise_multiplier) {
    const Values without = Observe(noise_multiplier, false);
    const Values with = Observe(noise_multiplier, true);
    const double threshold = kClip / kCohort / std::numbers::sqrt2;
    const auto share_above = [&](const Values& seen) {
      return static_cast<double>(
                 std::ranges::count_if(seen, [&](double x) { return x > threshold; })) /
             kTrials;
    };
    const double margin = std::sqrt(std::log(1e8) / (2 * kTrials));  // Hoeffding's inequality.
    const double distance =
        Quantile(share_above(with) - margin) - Quantile(share_above(without) + margin);
    return distance > 0 ? EpsilonFor(1 / distance) : 0;
  }

 private:
  static double Quantile(double share) {
    double x = 0;
    for (int step = 2; step > -40; --step) {
      x += std::ldexp(NormalBelow(x) < share ? 1 : -1, step);
    }
    return x;
  }

  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
};

INSTANTIATE_TEST_SUITE_P(OfEachKindOfRule, Audit,
                         testing::Values(PipelineSpec{},
                                         PipelineSpec{.rule = "trimmed-mean", .byzantine = 1}),
                         [](const auto& tested) { return tested.index == 0 ? "Mean" : "Trimmed"; });

TEST_P(Audit, FindsNoMoreLossThanIsClaimed) {
  const double found = LowerBoundOnEpsilon(1);
  EXPECT_LE(found, EpsilonFor(1));
  EXPECT_GT(found, EpsilonFor(1) / 2) << "the audit is too weak to say anything";
}

TEST_P(Audit, FindsMoreWhenTheNoiseIsHalved) { EXPECT_GT(LowerBoundOnEpsilon(0.5), EpsilonFor(1)); }

}  // namespace
}  // namespace fedagg
