#include "server/selection/expression.h"

#include <cmath>

#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::string_literals;

const ScalarMap kBoard = {{"cpu_arch", "aarch64"s},
                          {"cpu_cores", int64_t{6}},
                          {"cpu_mhz", 1500.0},
                          {"gpu_name", "Orin (nvgpu)"s},
                          {"vram_free_bytes", int64_t{4} << 30},
                          {"vram_shared", true},
                          {"idle_seconds", int64_t{90}},
                          {"serial", uint64_t{UINT64_MAX}},
                          {"the site's floor", int64_t{-2}},
                          {"battery", double{NAN}},
                          {"has", true}};

std::string Evaluate(std::string_view text) {
  const auto expression = Expression::Parse(text);
  return expression.ok() ? expression->WhyNot(kBoard).value_or("true") : expression.error().message;
}

TEST(Expression, ComparesNumbersWithUnitsTextAndSwitches) {
  for (const char* text :
       {R"(vram_free_bytes >= 4GiB and cpu_arch == "aarch64")", "vram_free_bytes>4GB",
        "vram_free_bytes == 4096 MiB", "vram_free_bytes < 4.5e9", "cpu_mhz <= 1.5GHz",
        "idle_seconds == 1.5m", "cpu_cores == 6.0", "cpu_cores != 4", "cpu_cores in [4, 6]",
        "cpu_arch in ['armv7l', 'aarch64']", "gpu_name contains 'Orin'", "vram_shared",
        "vram_shared != false", "has(battery)", "not has(site)", "has", "`the site's floor` < -1",
        "serial > 18446744073709551614", "\tcpu_cores\r\n> 5 "}) {
    EXPECT_EQ(Evaluate(text), "true") << text;
  }
}

TEST(Expression, NotBindsTightestThenAndThenOrThenAComma) {
  EXPECT_EQ(Evaluate("has or has and not has"), "true");
  EXPECT_EQ(Evaluate("(has or has) and not has"), "has is true");
  EXPECT_EQ(Evaluate("not has or has"), "true");
  EXPECT_EQ(Evaluate("not not has"), "true");
  EXPECT_EQ(Evaluate("has or has, not has"), "has is true");
  EXPECT_EQ(Evaluate(std::string(30'000, '(') + "has" + std::string(30'000, ')')), "true");
}

TEST(Expression, WhatIsUnknownIsNotTrueEvenWhenNegated) {
  EXPECT_EQ(Evaluate("ram_bytes > 1"), "it has no ram_bytes");
  EXPECT_EQ(Evaluate("not ram_bytes > 1"), "it has no ram_bytes");
  EXPECT_EQ(Evaluate("battery != 1"), "its battery is of another type");
  EXPECT_EQ(Evaluate("serial == 'x'"), "its serial is of another type");
  EXPECT_EQ(Evaluate("ram_bytes > 1 or vram_shared"), "true");
  EXPECT_EQ(Evaluate("ram_bytes > 1 and cpu_cores > 8"), "cpu_cores > 8 is false");
}

TEST(Expression, AFaultIsReportedWithItsPosition) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "character 1, the end: expected the name of a property"},
      {"ram_bytes >= 4GiX", "character 15, 'GiX': expected a unit of size"},
      {"ram_bytes => 4", "character 11, '=> 4': expected ==, !="},
      {"cpu_arch = 'x'", "character 10, '= 'x'': expected ==, !="},
      {"cpu_arch == aarch64", "character 13, 'aarch64': expected a number, text in quotes"},
      {"cpu_arch == 'x", "character 13, ''x': this quote is never closed"},
      {"cpu_arch == 64", "character 13, '64': cpu_arch is text, not a number"},
      {"cpu_cores > '4'", "character 13, ''4'': cpu_cores is a number, not text"},
      {"cpu_cores", "character 1, 'cpu_cores': cpu_cores is a number, not true or false"},
      {"cpu_cores > 4GB", "character 14, 'GB': cpu_cores takes no unit"},
      {"examples > 4M", "character 13, 'M': expected a unit of size"},
      {"site < 'b'", "character 8, ''b'': only numbers have an order"},
      {"site contains 1", "character 15, '1': only text"},
      {"site in [1, 'a']", "character 13, ''a']': site is a number, not text"},
      {"site in [1", "character 11, the end: expected ]"},
      {"a > 1.2.3", "character 5, '1.2.3': this is not a number"},
      {"a == 'é' && b", "character 10, '&& b': expected 'and' or 'or'"},
      {"a and", "character 6, the end"},
      {"(a", "character 3, the end: expected )"},
      {"a)", "character 2, ')': this closes nothing"},
      {"a == '\xff'", "not UTF-8"},
      {std::string(kMaxExpressionBytes + 1, 'a'), "over the limit of 64 KiB"}};
  for (const auto& [text, cause] : cases) EXPECT_THAT(Expression::Parse(text), FailsWith(cause));
}

}  // namespace
}  // namespace fedagg
