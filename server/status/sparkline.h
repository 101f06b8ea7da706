#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/status/curve.h"

namespace fedagg {

// Curves as lines of block characters, all on the same two axes.
struct Sparklines {
  std::vector<std::string> lines;  // One for each curve.
  std::string axes;                // Describes the range of the rounds and of the values.
};

// As on the page, the scale leaves out values far beyond those of the smallest curve, so that a
// wild curve does not flatten the others. A value outside the scale is an arrow. There must be at
// least one curve, and no curve may be empty.
Sparklines DrawSparklines(std::span<const Curve* const> curves);

}  // namespace fedagg
