#include "server/coordinator/selection.h"

#include <cmath>

#include <gtest/gtest.h>

namespace fedagg {
namespace {

using namespace std::string_literals;

constexpr int64_t kGB = 1'000'000'000;

TEST(Selection, StrengthIsVramThenCoresThenClockThenRamThenName) {
  const std::vector<std::pair<std::string, ScalarMap>> strongest_first = {
      {"z", {{"vram_free_bytes", int64_t{0}}}},
      {"y", {{"cpu_cores", int64_t{8}}}},
      {"x", {{"cpu_cores", 4.0}, {"cpu_mhz", 3000.0}}},
      {"w", {{"cpu_cores", int64_t{4}}, {"cpu_mhz", 2000.0}, {"ram_bytes", 2 * kGB}}},
      {"v", {{"cpu_cores", int64_t{4}}, {"cpu_mhz", 2000.0}, {"ram_bytes", kGB}}},
      {"a", {{"vram_free_bytes", "lots"s}}},
      {"b", {{"vram_free_bytes", double{NAN}}}}};
  for (size_t i = 0; i < strongest_first.size(); ++i) {
    for (size_t j = 0; j < strongest_first.size(); ++j) {
      const auto& [one, other] = std::tie(strongest_first[i], strongest_first[j]);
      EXPECT_EQ(IsStronger(one.first, one.second, other.first, other.second), i < j);
    }
  }
}

TEST(Selection, IsFairAndIgnoresTheOrderOfJoining) {
  std::map<std::string, int> times;
  for (uint64_t round = 0; round < 4000; ++round) {
    const Random random = Random(1).Fork(round);
    const auto cohort = ChooseAtRandom({"a", "b", "c", "d"}, 2, random);
    ASSERT_EQ(cohort, ChooseAtRandom({"d", "b", "a", "c"}, 2, random));
    for (const std::string& name : cohort) ++times[name];
  }
  for (const char* name : {"a", "b", "c", "d"}) EXPECT_NEAR(times[name], 2000, 130);
}

}  // namespace
}  // namespace fedagg
