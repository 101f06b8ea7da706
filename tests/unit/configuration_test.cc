// A setting means what was typed, or is refused with its line and the cause.

#include "cli/settings/config_file.h"
#include "cli/settings/server_flags.h"
#include "cli/typed_scalar.h"
#include "core/io/text_file.h"
#include "core/net/url.h"
#include "proto/limits.h"
#include "server/config/resume.h"
#include "server/config/settings.h"
#include "server/config/task_config.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg::cli {
namespace {

using namespace std::string_literals;
using testing::AllOf;

Result<ServerConfig> Configure(std::string_view yaml) {
  ServerConfig config;
  FEDAGG_TRY(ApplyConfig(yaml, "run.yaml", ServerFlags(config)));
  FEDAGG_TRY(CheckTaskConfigs(config.plan));
  return config;
}

std::string AsUtf16(std::string_view ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char letter : ascii) bytes += {letter, '\0'};
  return bytes;
}

// The entries of a map in braces.
std::string ManyKeys(size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += fmt::format("k{}: 1, ", i);
  return text;
}

TEST(TypedScalar, RefusesWhatMayBeMeantAsAnotherType) {
  const std::pair<std::string, const char*> cases[] = {
      {"no", "write true or false"},
      {"OFF", "write true or false"},
      {"null", "leave the key out"},
      {"10_000", "without separators"},
      {"0,05", "without separators"},
      {"-1.000,5", "without separators"},
      {"10 000", "without separators"},
      {"0.05\u00A0", "no-break space"},
      {"\u22120.05", "write a plain -"},
      {"010", "without leading zeros"},
      {"1e999", "does not fit in a float"},
      {"18446744073709551616", "does not fit in an integer"},
      {"0.05,epochs=2", "another KEY=VALUE"},
      {"adam epochs = 2", "another KEY=VALUE"},
      {"\u201Ctrial\u201D", "typographic quotes"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(TypedScalar(text), FailsWith(cause)) << text;
    EXPECT_EQ(*TypedScalar('"' + text + '"'), Scalar(text));
  }
  EXPECT_THAT(TypedScalar("\"trial"), FailsWith("not closed"));
  EXPECT_THAT(TypedScalar("'a',b='c'"), FailsWith("after its closing quote"));
}

TEST(TypedScalar, LeavesOrdinaryTextAlone) {
  for (const std::string text :
       {"none", "y", "10.0.0.1", "2024-01-05", "0.9,0.999", "[64, 32]", "-", "a, b", "x == 1",
        "https://a.invalid/?b=1&c=2", "it's", "5%"}) {
    EXPECT_EQ(*TypedScalar(text), Scalar(text));
  }
  EXPECT_EQ(*TypedScalar("-0x10"), Scalar(int64_t{-16}));
  EXPECT_EQ(*TypedScalar("0b101"), Scalar(int64_t{5}));
}

TEST(Yaml, AnUnclosedQuoteIsRefusedWhereItOpens) {
  for (const std::string_view rest :
       {"\nrule: median\n", "\nrule: median", "\r\nrule: median\r\n", "\nrule: median\n---\n",
        "\nrule: median\nout: \"run\"\n", "\nrule: median\nout: run\"\n"}) {
    const std::string yaml = fmt::format("fit_config:\n  note: \"trial{}", rest);
    for (const std::string& saved : {yaml, AsUtf16(yaml)}) {
      EXPECT_THAT(Configure(saved),
                  AllOf(FailsWith("run.yaml:2: "), FailsWith("a quote is not closed")))
          << rest;
    }
  }
  EXPECT_EQ(Configure("out: 'a long\n  name'")->out, "a long name");
}

TEST(Yaml, EveryLineEndEndsAComment) {
  EXPECT_EQ(Configure("# a\rrule: median\n")->pipeline.rule, "median");
}

TEST(Yaml, TakesMergeKeysTagsAndAClosingMarker) {
  const auto config = Configure(R"(
memory_budget: 1Gi
fit_config: &base {lr: !!float 1, batch: 64, tag: !!str 7}
evaluate_config:
  batch: 8
  <<: [*base, {lr: 2, steps: 5}]
---
)");
  ASSERT_THAT(config, IsOk());
  EXPECT_EQ(config->memory_budget->total, size_t{1} << 30);
  EXPECT_EQ(config->plan.evaluate_config,
            (ScalarMap{{"lr", 1.0}, {"batch", int64_t{8}}, {"tag", "7"s}, {"steps", int64_t{5}}}));
}

TEST(Yaml, RefusesWithTheLineOfTheValue) {
  const std::pair<std::string, const char*> cases[] = {
      {"fit_config:\n  lr: 1\n  augment: no", ":3: fit_config: augment: 'no' is not a boolean"},
      {"evaluate_config:\n  - a=1\n  - n=10_000", ":3: evaluate_config: n: '10_000' is not a"},
      {"class_config:\n  small:\n    lr: 0,05", ":3: class_config: small.lr: '0,05' is not a"},
      {"fit_config: {lr: 0,05}", ":1: fit_config: the comma before '05' ends a value"},
      {"fit_config:\n  lr=0.05\n  epochs=2", "holds another KEY=VALUE"},
      {"fit_config:\n  lr: !ENV RATE", ":2: the tag '!ENV' is not supported"},
      {"fit_config:\n  lr: !!int 0.5", ":2: fit_config: lr: '0.5' does not fit its tag"},
      {"fit_config:\n  lr\u00A0: 1", ":2: 'lr\u00A0': there is a no-break space"},
      {"rounds:\u00A03\nrule: median", "no-break space"},
      {"seed: 1\nrounds:\u00A03\nrule: median", "line 2: there is a no-break space"},
      {"rounds: 3\n# caf\xE9", "line 2 is not UTF-8"},
      {"rounds: 3\nout: a\x1B", ":2: not valid YAML: control characters"},
      {"buffers: *.mean", ":1: not valid YAML"},
      {"fit_config: {<<: 1}", "<< takes a map"},
      {"evaluate_on: everyone", "is not cohort or all"}};
  for (const auto& [yaml, cause] : cases) EXPECT_THAT(Configure(yaml), FailsWith(cause));
}

TEST(Yaml, AliasesCannotStandForGigabytes) {
  const std::string text = fmt::format("- &a {}\n", std::string(500'000, 'x'));
  std::string aliases;
  for (int i = 0; i < 200; ++i) aliases += "- *a\n";
  EXPECT_THAT(Configure("pre:\n" + text + aliases), FailsWith("aliases repeat more than"));
  EXPECT_THAT(Configure("pre: &a [*a]"), FailsWith("no &a comes before"));
}

TEST(TaskConfig, TakesRoundKeysAndWhoEvaluates) {
  const auto config = Configure("round_key: [step, server_round, epoch, step]\nevaluate_on: all");
  EXPECT_THAT(config->plan.round_keys, testing::ElementsAre("epoch", "step"));
  EXPECT_TRUE(config->plan.evaluate_on_all);
  EXPECT_FALSE(Configure("evaluate_on: cohort")->plan.evaluate_on_all);
}

TEST(TaskConfig, RefusesWhatNoTaskCouldCarry) {
  const std::string long_key(kMaxKeyBytes + 1, 'k');
  const std::string large = fmt::format("{{a: &a {}, b: *a}}", std::string(600'000, 'x'));
  const std::string almost_full = fmt::format("{{{}}}", ManyKeys(kMaxMapEntries - 1));
  const std::string with_class = "class: {small: has(a)}\n";
  const std::pair<std::string, const char*> cases[] = {
      {"fit_config:\n  " + long_key + ": 1", ":2: fit_config: the key 'kkk"},
      {"evaluate_config: " + long_key + "=1", "over the limit of 256 bytes"},
      {"round_key: " + long_key, "over the limit of 256 bytes"},
      {with_class + "class_config: small." + long_key + "=1", "over the limit of 256 bytes"},
      {"fit_config: " + large, "over the limit of 1 MiB"},
      {with_class + "class_config: {small: " + large + "}", "over the limit of 1 MiB"},
      {"round_key: a\nevaluate_config: " + almost_full, "--evaluate-config: 1025 keys"},
      {with_class + "class_config: small.a=1\nfit_config: " + almost_full, "small: --class-config"},
      {"evaluate_config: server_round=1", "--evaluate-config cannot set server_round"},
      {"round_key: a\nfit_config: a=1", "--fit-config cannot set a"},
      {"round_key: a\nevaluate_config: a=1", "--evaluate-config cannot set a"},
      {with_class + "round_key: a\nclass_config: small.a=1", "--class-config cannot set a"},
      {"round_key: 'a,'", "a key is empty"}};
  for (const auto& [yaml, cause] : cases) EXPECT_THAT(Configure(yaml), FailsWith(cause));
  EXPECT_THAT(Configure("fit_config: " + almost_full), IsOk());
  EXPECT_THAT(Configure(with_class + "class_config: small." + long_key.substr(1) + "=1"), IsOk());
}

TEST(TaskConfig, ADeterministicRunResumesOnlyWithTheSame) {
  const auto settings = [](const std::string& more) {
    return SettingsOf(*Configure("deterministic: true\n" + more), nullptr);
  };
  const Settings plain = settings("");
  for (const std::string flag : {"evaluate-config", "evaluate-on", "round-key"}) {
    EXPECT_FALSE(plain.contains(flag)) << "run folders of 0.1.0 have no " << flag;
  }
  EXPECT_THAT(CheckSameSettings(plain, settings("evaluate_config: a=1")),
              FailsWith("--evaluate-config a=1"));
  EXPECT_THAT(CheckSameSettings(plain, settings("evaluate_on: all")),
              FailsWith("--evaluate-on all"));
  EXPECT_THAT(CheckSameSettings(plain, settings("round_key: a")), FailsWith("--round-key a"));
  EXPECT_THAT(CheckSameSettings(settings("round_key: a,b"), settings("round_key: b,a")), IsOk());
}

TEST(Secret, ReadsAlikeHoweverItWasSavedOrSaysWhyNot) {
  const TemporaryFolder folder;
  const auto read = [&](std::string_view bytes) {
    return ReadSecret(folder.Write("token", bytes).string());
  };
  for (const char* saved : {"secret", "\uFEFFsecret\r\n", "secret\r", "\u00A0secret\u00A0\n"}) {
    EXPECT_EQ(*read(saved), "secret");
  }
  EXPECT_THAT(read(AsUtf16("secret\r\n")), FailsWith("UTF-16"));
}

TEST(Url, AnAtSignInThePathIsPartOfThePath) {
  const Url url = *Url::Parse("mqtt://me@site@host:1/x@other");
  EXPECT_EQ(url.user, "me@site");
  EXPECT_EQ(url.address.ToString(), "host:1");
  EXPECT_EQ(url.path, "x@other");
  EXPECT_EQ(Url::Parse("http://host:1/bucket/team@site")->path, "bucket/team@site");
}

}  // namespace
}  // namespace fedagg::cli
