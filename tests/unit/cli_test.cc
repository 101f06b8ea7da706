#include <cmath>

#include "cli/settings/config_file.h"
#include "cli/settings/server_flags.h"
#include "cli/typed_scalar.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg::cli {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

Result<ServerConfig> Configure(std::string_view yaml) {
  const TemporaryFolder folder;
  ServerConfig config;
  FEDAGG_TRY(ApplyConfigFile(folder.Write("run.yaml", yaml), ServerFlags(config)));
  return config;
}

TEST(TypedScalar, FollowsYaml) {
  const std::pair<const char*, Scalar> cases[] = {{"true", true},
                                                  {"False", false},
                                                  {"'no'", "no"s},
                                                  {"3", int64_t{3}},
                                                  {"-3", int64_t{-3}},
                                                  {"+3", int64_t{3}},
                                                  {"0x10", int64_t{16}},
                                                  {"18446744073709551615", UINT64_MAX},
                                                  {"1e-3", 1e-3},
                                                  {"1.", 1.0},
                                                  {"-.5", -0.5},
                                                  {"-.inf", -HUGE_VAL},
                                                  {"inf", "inf"s},
                                                  {"'3'", "3"s},
                                                  {"1.2.3", "1.2.3"s},
                                                  {"--3", "--3"s},
                                                  {"", ""s}};
  for (const auto& [text, value] : cases) EXPECT_EQ(*TypedScalar(text), value) << text;
}

TEST(ConfigFile, SetsFlagsUnderEitherSpelling) {
  const auto config = Configure(R"(
rounds: 3
round_timeout: 90s
min-clients: "4"
listen: "[::1]:9"
fit_config: {lr: 1e-3, version: "1.10", nesterov: true}
rule-option: [keep=2]
)");
  ASSERT_THAT(config, IsOk());
  EXPECT_EQ(config->plan.rounds, 3);
  EXPECT_EQ(config->plan.round_timeout, 90s);
  EXPECT_EQ(config->plan.min_clients, 4);
  EXPECT_EQ(config->listen.address.host, "::1");
  EXPECT_EQ(config->plan.fit_config,
            (ScalarMap{{"lr", 1e-3}, {"version", "1.10"s}, {"nesterov", true}}));
  EXPECT_EQ(config->pipeline.options, (ScalarMap{{"keep", int64_t{2}}}));
}

TEST(ConfigFile, KeepsClassesInOrderAndJoinsRequirements) {
  const auto config = Configure(R"(
require: [has(site), 'cpu_cores in [2, 4]']
class:
  tiny: ram_bytes < 2GiB
  board: cpu_arch == "aarch64"
class_config:
  tiny: {batch_size: 8}
  board.note: "8"
fair_share: 10%
)");
  ASSERT_THAT(config, IsOk());
  const SelectionPlan& plan = config->plan.selection;
  EXPECT_EQ(plan.require->WhyNot({{"site", true}, {"cpu_cores", 3.0}}),
            "cpu_cores in [2, 4] is false");
  EXPECT_EQ(plan.classes.at(0).name + plan.classes.at(1).name, "tinyboard");
  EXPECT_EQ(plan.class_config, (ScalarMap{{"tiny.batch_size", int64_t{8}}, {"board.note", "8"s}}));
  EXPECT_EQ(plan.fair_share, 0.1);
  EXPECT_FALSE(Configure("require: []")->plan.selection.require);
  EXPECT_THAT(Configure("require: ['a and (b', 'c)']"), FailsWith("expected )"));
  EXPECT_THAT(Configure("rank_by: cpu_arch"), FailsWith("is text"));
}

TEST(ConfigFile, ReadsTheSameHoweverItWasSaved) {
  std::string utf16 = "\xFF\xFE";
  for (const char letter : "rounds: 3\r\nout: caf\xE9\r\n"s) utf16 += {letter, '\0'};
  for (const std::string& yaml :
       {"rounds: 3\nout: café"s, "\xEF\xBB\xBFrounds: 3\r\nout: café\r\n"s, utf16,
        "---\n# A comment.\nrounds: 3  \n\nout: 'café'\n...\n"s, "rounds: 3\rout: café\r"s}) {
    const auto config = Configure(yaml);
    ASSERT_THAT(config, IsOk()) << yaml;
    EXPECT_EQ(config->plan.rounds, 3);
    EXPECT_EQ(config->out, "café");
  }
  EXPECT_THAT(Configure(""), IsOk());
}

TEST(ConfigFile, RefusesWithTheLineAndTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"rounds: 1\nround_timout: 1s",
       ":2: unknown option 'round_timout'; the nearest is 'round-timeout'"},
      {"min_clients: 1\nmin-clients: 2", ":2: 'min-clients' is set twice"},
      {"rounds: 0", ":1: rounds: '0' is not a whole number from 1"},
      {"rounds: [1]", "expected one value, but found a list"},
      {"rounds:", "expected one value, but found none"},
      {"fit-config: {a: {b: 1}}", "fit-config: a: expected one value, but found a map"},
      {"fit-config: {a: 1, a: 2}", "'a' is set twice"},
      {"fit-config: [a]", "'a' is not KEY=VALUE"},
      {"fit-config: {a: caf\xE9}", "not UTF-8"},
      {"out: caf\xE9", "not UTF-8"},
      {"max-message-size: 3GiB", "from 2MiB to 2GiB"},
      {"rounds=3", "expected lines such as"},
      {"rounds: [", "not valid YAML"},
      {"fit-config:\n\tlr: 1\n\tepochs: 2", "not tabs"},
      {R"({"rounds": 2},)", "a stray comma"},
      {",", "a stray comma"},
      {"rounds: 1\n---\nrounds: 2", "a second document"},
      {std::string(100'000, '['), "not valid YAML"},
      {std::string(kMaxConfigBytes + 1, '#'), "over the limit of 1 MiB"},
  };
  for (const auto& [yaml, cause] : cases) EXPECT_THAT(Configure(yaml), FailsWith(cause));
}

}  // namespace
}  // namespace fedagg::cli
