#pragma once

#include <vector>

#include "client/trainer/dataset.h"
#include "core/base/scalar.h"
#include "core/math/random.h"

namespace fedagg::bench {

inline constexpr size_t kDevices = 200;
inline constexpr uint8_t kFirstRareClass = 8;

// A simulated client with real data.
struct Device {
  double seconds;  // How long a fit usually takes. It is between 10 and 100.
  ScalarMap properties;
  Dataset data;
};

// Splits `all` into equal parts, each with its own Dirichlet(0.5) mix of classes. With
// `slow_hold_rare`, only the slowest 40% of the devices have the classes from kFirstRareClass up.
std::vector<Device> MakeDevices(const Dataset& all, bool slow_hold_rare, Random random);

}  // namespace fedagg::bench
