#include "bench/selection/devices.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace fedagg::bench {
namespace {

using Mix = std::array<double, kClasses>;

// Squares of normal numbers are Gamma(0.5), and in proportion those are Dirichlet(0.5).
Mix DrawMix(Random& random) {
  Mix mix;
  for (double& weight : mix) {
    const double wave = std::cos(random.Uniform(0, 2 * std::numbers::pi));
    weight = 1e-9 - std::log1p(-random.Uniform(0, 1)) * wave * wave;
  }
  return mix;
}

// The examples that nobody has yet.
class Heap {
 public:
  explicit Heap(const Dataset& all) : all_(all) {
    for (size_t i = 0; i < all.size(); ++i) by_class_.at(all.labels[i]).push_back(i);
  }

  // One, of a class from `first`, in proportion to `mix` among those that are left.
  void Deal(Mix mix, size_t first, Random& random, Dataset& to) {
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

// Hardware tells speed to within half again. A tenth report none, and a twentieth claim the best.
ScalarMap Claims(double seconds, Random& random) {
  const uint64_t kind = random.Below(20);
  if (kind < 2) return {};
  const double pace = (kind == 2 ? 10 : 100 / seconds) * std::pow(1.5, random.Uniform(-1, 1));
  return {{"cpu_cores", std::ceil(pace * pace)}};
}

}  // namespace

std::vector<Device> MakeDevices(const Dataset& all, bool slow_hold_rare, Random random) {
  std::vector<Device> devices(kDevices);
  std::vector<Mix> mixes;
  mixes.reserve(kDevices);
  for (size_t i = 0; i < kDevices; ++i) {
    devices[i].seconds = 10 * std::pow(10, static_cast<double>(i) / (kDevices - 1));
    devices[i].properties = Claims(devices[i].seconds, random);
    mixes.push_back(DrawMix(random));
  }
  Heap heap(all);
  const size_t each = all.size() / kDevices;
  for (size_t i = kDevices * 3 / 5; slow_hold_rare && i < kDevices; ++i) {
    while (devices[i].data.size() < each / 2)
      heap.Deal(mixes[i], kFirstRareClass, random, devices[i].data);
  }
  // In turns, so that a class runs out for all alike.
  for (size_t turn = 1; turn <= each; ++turn) {
    for (size_t i = 0; i < kDevices; ++i) {
      if (devices[i].data.size() < turn) heap.Deal(mixes[i], 0, random, devices[i].data);
    }
  }
  return devices;
}

}  // namespace fedagg::bench
