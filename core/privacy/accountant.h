#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

// How much privacy a series of Gaussian mechanisms loses. Every figure is an upper bound.
namespace fedagg {

// One release of a sum with Gaussian noise.
struct Mechanism {
  double noise_multiplier;  // The noise's standard deviation, divided by the sum's sensitivity.
  double sample_rate = 1;   // The secret chance that a client is in the sum.

  auto operator<=>(const Mechanism&) const = default;
};

// Composes mechanisms. Without sampling, epsilon is exact (Balle and Wang, 2018). With sampling it
// comes from Renyi differential privacy (Mironov, Talwar and Zhang, 2019).
class Accountant {
 public:
  void Add(const Mechanism& mechanism, uint64_t count = 1);

  // Adds mechanisms without sampling. Their `precision` is the sum of 1 / noise_multiplier^2.
  void AddUnsampled(double precision) { unsampled_precision_ += precision; }

  double Epsilon(double delta) const;

 private:
  struct Sampled {
    uint64_t count = 0;
    std::shared_ptr<const std::vector<double>> divergences;  // Of one release, for each order.
  };

  double unsampled_precision_ = 0;
  std::map<Mechanism, Sampled> sampled_;
};

inline double PrecisionOf(const Mechanism& mechanism) {
  return 1 / (mechanism.noise_multiplier * mechanism.noise_multiplier);
}

// Returns the least noise multiplier with which `releases` releases stay within the budget.
double NoiseMultiplierFor(double epsilon, double delta, uint64_t releases, double sample_rate);

}  // namespace fedagg
