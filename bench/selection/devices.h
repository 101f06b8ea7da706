#pragma once

#include <vector>

#include "client/trainer/dataset.h"
#include "core/base/scalar.h"
#include "core/math/random.h"

namespace fedagg::bench {

inline constexpr size_t kDevices = 200;
inline constexpr uint8_t kFirstRareClass = 8;

// A made-up client, with real data.
struct Device {
  double seconds;  // That a fit usually takes: from 10 to 100.
  ScalarMap properties;
  Dataset data;
};

// Shares out `all` in equal parts, each with its own Dirichlet(0.5) mix of classes. With
// `slow_hold_rare`, only the slowest two fifths have any of the classes from kFirstRareClass.
std::vector<Device> MakeDevices(const Dataset& all, bool slow_hold_rare, Random random);

}  // namespace fedagg::bench
