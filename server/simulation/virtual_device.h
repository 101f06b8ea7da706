#pragma once

#include "core/base/clock.h"
#include "core/base/scalar.h"

namespace fedagg {

// The hardware of one simulated client. docs/simulation.md describes each field.
struct VirtualDevice {
  ScalarMap properties;
  Duration fit_time{};
  Duration evaluate_time{};
  double jitter = 0;  // Each time is multiplied by a uniform number from 1 - jitter to 1 + jitter.
  double drop_out = 0;  // The probability that the client disconnects during a fit.
  Duration time_away{};
};

}  // namespace fedagg
