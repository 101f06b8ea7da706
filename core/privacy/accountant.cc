#include "core/privacy/accountant.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace fedagg {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Below this multiplier the grid of the integral would be too coarse, so no amplification is
// claimed. Epsilon is then in the hundreds anyway.
constexpr double kMinSampledMultiplier = 0.1;

// Returns the least x > 0 for which `holds(x)`, or a little more. It must hold for all larger x.
double LeastThat(auto holds) {
  double high = 1;
  while (!holds(high) && high < kInfinity) high *= 2;
  for (double low = 0; high - low > 1e-11 * high && high > 1e-12;) {
    const double middle = (low + high) / 2;
    (holds(middle) ? high : low) = middle;
  }
  return high;
}

double UpperTail(double x) { return std::erfc(x / std::numbers::sqrt2) / 2; }

// The normal distribution's upper tail, divided by its density. For a large x both underflow, so
// the start of a continued fraction gives a lower bound.
double MillsRatio(double x) {
  if (x > 30) return 1 / (x + 1 / (x + 2 / (x + 3 / (x + 4 / (x + 5 / x)))));
  return UpperTail(x) * std::sqrt(2 * std::numbers::pi) * std::exp(x * x / 2);
}

// Solves delta = Q(e/m - m/2) - exp(e) Q(e/m + m/2), where Q is the upper tail. The second term is
// computed without exp(e), which may overflow.
double ExactEpsilon(double precision, double delta) {
  const double mu = std::sqrt(precision);
  const auto suffices = [&](double epsilon) {
    const double x = epsilon / mu - mu / 2;
    const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
    return UpperTail(x) - density * MillsRatio(x + mu) <= delta;
  };
  return precision == 0 || suffices(0) ? 0 : LeastThat(suffices);
}

const std::vector<double>& RenyiOrders() {
  static const std::vector<double> orders = [] {
    std::vector<double> all;
    for (int tenths = 11; tenths < 110; ++tenths) all.push_back(tenths / 10.0);
    for (int order = 11; order < 64; ++order) all.push_back(order);
    for (int order = 128; order <= 1024; order *= 2) all.push_back(order);
    return all;
  }();
  return orders;
}

double LogOfSum(double log_a, double log_b) {
  return std::max(log_a, log_b) + std::log1p(std::exp(-std::abs(log_a - log_b)));
}

// Integrates (1 - q + q exp((2x - 1) / 2z^2))^order over x ~ N(0, z^2). The integrand is smooth and
// falls off as a Gaussian, so a plain sum on a fine grid is exact to rounding.
double SampledDivergence(const Mechanism& mechanism, double order) {
  constexpr double kPointsPerDeviation = 20;
  constexpr double kDeviations = 12;
  const auto [z, q] = mechanism;
  const auto points = static_cast<size_t>((order / z + 2 * kDeviations) * kPointsPerDeviation);
  const double log_left_out = std::log1p(-q);
  const double log_sampled = std::log(q);
  std::vector<double> logs(points + 1);
  for (size_t i = 0; i < logs.size(); ++i) {
    const double t = static_cast<double>(i) / kPointsPerDeviation - kDeviations;
    logs[i] = order * LogOfSum(log_left_out, log_sampled + t / z - 0.5 / (z * z)) - t * t / 2;
  }
  const double largest = std::ranges::max(logs);
  double sum = 0;
  for (const double term : logs) sum += std::exp(term - largest);
  const double weight = 1 / (kPointsPerDeviation * std::sqrt(2 * std::numbers::pi));
  return std::max(0.0, largest + std::log(sum * weight)) / (order - 1);
}

}  // namespace

void Accountant::Add(const Mechanism& mechanism, uint64_t count) {
  if (mechanism.sample_rate >= 1 || mechanism.noise_multiplier < kMinSampledMultiplier) {
    return AddUnsampled(static_cast<double>(count) * PrecisionOf(mechanism));
  }
  Sampled& sampled = sampled_[mechanism];
  sampled.count += count;
  if (sampled.divergences != nullptr) return;
  std::vector<double> divergences;
  for (const double order : RenyiOrders()) {
    divergences.push_back(SampledDivergence(mechanism, order));
  }
  sampled.divergences = std::make_shared<const std::vector<double>>(std::move(divergences));
}

// Sampling never loses more privacy than no sampling, so the exact figure for that is a bound too.
double Accountant::Epsilon(double delta) const {
  double precision = unsampled_precision_;
  for (const auto& [mechanism, sampled] : sampled_) {
    precision += static_cast<double>(sampled.count) * PrecisionOf(mechanism);
  }
  double epsilon = ExactEpsilon(precision, delta);
  for (size_t i = 0; !sampled_.empty() && i < RenyiOrders().size(); ++i) {
    const double order = RenyiOrders()[i];
    double divergence = order * unsampled_precision_ / 2;
    for (const auto& [mechanism, sampled] : sampled_) {
      divergence += static_cast<double>(sampled.count) * (*sampled.divergences)[i];
    }
    const double bound =
        divergence - std::log(delta * order) / (order - 1) + std::log1p(-1 / order);
    epsilon = std::min(epsilon, std::max(bound, 0.0));
  }
  return epsilon;
}

double NoiseMultiplierFor(double epsilon, double delta, uint64_t releases, double sample_rate) {
  // A run adds its releases one at a time, which rounds differently. Its last round must still fit.
  constexpr double kMargin = 1 + 1e-8;
  return kMargin * LeastThat([&](double noise_multiplier) {
           Accountant accountant;
           accountant.Add({noise_multiplier, sample_rate}, releases);
           return accountant.Epsilon(delta) <= epsilon;
         });
}

}  // namespace fedagg
