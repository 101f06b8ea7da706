#pragma once

#include <random>

#include "core/base/clock.h"

namespace fedagg {

// Returns a random duration between half of `span` and all of it. Clients that failed at the same
// time then do not all retry at the same time.
inline Duration Jittered(Duration span) {
  std::random_device entropy;
  return Duration(std::uniform_int_distribution(span.count() / 2, span.count())(entropy));
}

}  // namespace fedagg
