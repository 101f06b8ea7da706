#pragma once

#include <random>

#include "core/base/clock.h"

namespace fedagg {

// From half of `span` to all of it, so that those who failed together do not try again together.
inline Duration Jittered(Duration span) {
  std::random_device entropy;
  return Duration(std::uniform_int_distribution(span.count() / 2, span.count())(entropy));
}

}  // namespace fedagg
