#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/random.h"
#include "core/base/scalar.h"

namespace fedagg {

inline constexpr std::array<std::string_view, 4> kStrengthKeys = {"vram_free_bytes", "cpu_cores",
                                                                  "cpu_mhz", "ram_bytes"};

// Orders clients by each of those in turn, and then by name. What a client did not report, or
// reported as something other than a number, ranks last.
bool IsStronger(std::string_view name, const ScalarMap& properties, std::string_view other_name,
                const ScalarMap& other_properties);

// Up to `count` of `names`, sorted. Each name draws a lot of its own, so the order in which clients
// joined makes no difference.
std::vector<std::string> ChooseAtRandom(std::vector<std::string> names, size_t count,
                                        const Random& random);

}  // namespace fedagg
