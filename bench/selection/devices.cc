#include "bench/selection/devices.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace fedagg::bench {
namespace {

using Mix = std::array<double, kClasses>;

// The square of a normal number has a Gamma(0.5) distribution. After normalisation, such numbers
// have a Dirichlet(0.5) distribution.
Mix DrawMix(Random& random) {
  Mix mix;
  for (double& weight : mix) {
    const double cosine = std::cos(random.Uniform(0, 2 * std::numbers::pi));
    weight = 1e-9 - std::log1p(-random.Uniform(0, 1)) * cosine * cosine;
  }
  return mix;
}

// The examples that no device has yet.
class ExamplePool {
 public:
  explicit ExamplePool(const Dataset& all) : all_(all) {
    for (size_t i = 0; i < all.size(); ++i) by_class_.at(all.labels[i]).push_back(i);
  }

  // Moves one example to `to`. Its class is drawn in proportion to `mix`, among the classes from
  // `first` up that still have examples.
  void MoveOne(Mix mix, size_t first, Random& random, Dataset& to) {
    for (size_t k = 0; k < kClasses; ++k) {
      if (k < first || by_class_.at(k).empty()) mix.at(k) = 0;
    }
    std::partial_sum(mix.begin(), mix.end(), mix.begin());
    auto& left =
        by_class_.at(std::ranges::upper_bound(mix, random.Uniform(0, mix.back())) - mix.begin());
    std::swap(left[random.Below(left.size())], left.back());
    to.labels.push_back(all_.labels[left.back()]);
    std::copy_n(&all_.pixels[left.back() * kPixels], kPixels, std::back_inserter(to.pixels));
    left.pop_back();
  }

 private:
  const Dataset& all_;
  std::array<std::vector<size_t>, kClasses> by_class_;
};

// The reported hardware predicts the speed within a factor of 1.5. But 10% of the devices report no
// hardware, and 5% claim the best hardware.
ScalarMap ReportedProperties(double seconds, Random& random) {
  const uint64_t kind = random.Below(20);
  if (kind < 2) return {};
  const double speed = (kind == 2 ? 10 : 100 / seconds) * std::pow(1.5, random.Uniform(-1, 1));
  return {{"cpu_cores", std::ceil(speed * speed)}};
}

}  // namespace

std::vector<Device> MakeDevices(const Dataset& all, bool slow_hold_rare, Random random) {
  std::vector<Device> devices(kDevices);
  std::vector<Mix> mixes;
  mixes.reserve(kDevices);
  for (size_t i = 0; i < kDevices; ++i) {
    devices[i].seconds = 10 * std::pow(10, static_cast<double>(i) / (kDevices - 1));
    devices[i].properties = ReportedProperties(devices[i].seconds, random);
    mixes.push_back(DrawMix(random));
  }
  ExamplePool pool(all);
  const size_t each = all.size() / kDevices;
  for (size_t i = kDevices * 3 / 5; slow_hold_rare && i < kDevices; ++i) {
    while (devices[i].data.size() < each / 2)
      pool.MoveOne(mixes[i], kFirstRareClass, random, devices[i].data);
  }
  // The devices take turns, so that a class runs out for all of them at the same time.
  for (size_t turn = 1; turn <= each; ++turn) {
    for (size_t i = 0; i < kDevices; ++i) {
      if (devices[i].data.size() < turn) pool.MoveOne(mixes[i], 0, random, devices[i].data);
    }
  }
  return devices;
}

}  // namespace fedagg::bench
