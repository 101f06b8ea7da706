// Tests single choices of a cohort. cohort_test.cc tests whole runs.

#include <cmath>

#include "server/selection/cohort.h"
#include "server/selection/fit_time_estimates.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::Pair;

constexpr int64_t kGB = 1'000'000'000;

class Choosing : public testing::Test {
 protected:
  struct Member {
    ScalarMap properties;
    ClientStats stats;
    Presence presence = Presence::kFree;
    bool trains = true;
    Profile profile;
  };

  Selection Choose(size_t updates, uint64_t round = 11) {
    std::vector<Candidate> candidates;
    candidates.reserve(fleet.size());
    for (auto& [name, member] : fleet) {
      member.profile = Profile::Of(member.properties, plan);
      candidates.emplace_back(name, HashName(name), member.presence, &member.profile, member.stats,
                              member.trains);
    }
    return ChooseCohort(
        candidates, plan,
        {round, updates, updates / 2 + 1, credit, Random(1).Fork(++draws), true, is_retry});
  }

  // Returns the chosen names, joined into one string.
  std::string Cohort(size_t updates, uint64_t round = 11) {
    std::string names;
    for (const auto& [name, selected] : Choose(updates, round).chosen) names += name;
    return names;
  }

  std::map<char, int> TimesChosenIn1000(size_t updates, uint64_t round = 11) {
    std::map<char, int> times;
    for (int i = 0; i < 1000; ++i) {
      for (const char name : Cohort(updates, round)) ++times[name];
    }
    return times;
  }

  static Member Cores(int64_t cores, std::optional<double> seconds = {}) {
    return {{{"cpu_cores", cores}}, {.last_selected = seconds ? 1U : 0U, .seconds = seconds}};
  }

  SelectionPlan plan;
  std::map<std::string, Member> fleet;
  double credit = 0;
  bool is_retry = false;
  uint64_t draws = 0;
};

TEST_F(Choosing, StrengthIsVramThenCoresThenClockThenRamThenName) {
  plan.select = Policy::kStrongest;
  fleet = {{"z", {{{"vram_free_bytes", int64_t{0}}}}},
           {"y", {{{"cpu_cores", int64_t{8}}}}},
           {"x", {{{"cpu_cores", 4.0}, {"cpu_mhz", 3000.0}}}},
           {"w", {{{"cpu_cores", int64_t{4}}, {"cpu_mhz", 2000.0}, {"ram_bytes", 2 * kGB}}}},
           {"v", {{{"cpu_cores", int64_t{4}}, {"cpu_mhz", 2000.0}, {"ram_bytes", kGB}}}},
           {"a", {{{"vram_free_bytes", "lots"s}}}},
           {"b", {{{"vram_free_bytes", double{NAN}}}}}};
  for (const char* next : {"z", "y", "x", "w", "v", "a", "b"}) {
    EXPECT_EQ(Cohort(1), next);
    fleet.erase(next);
  }
}

TEST_F(Choosing, AKeyOfTheUsersOwnComesBeforeHardwareAndUnknownIsLastEitherWay) {
  fleet = {{"a", Cores(64)}, {"b", {{{"cost", 3.5}}}}, {"c", {{{"cost", int64_t{-1}}}}}};
  plan.rank_by = {"cost"};
  EXPECT_EQ(Cohort(1), "b");
  plan.rank_by->smallest_first = true;
  EXPECT_EQ(Cohort(1), "c");
  EXPECT_EQ(Cohort(2), "bc");
}

TEST_F(Choosing, RandomGivesEachTheSameChance) {
  fleet = {{"a", Cores(64)},
           {"b", {}},
           {"c", {.stats = {.last_selected = 11, .failures = 3}}},
           {"d", {}}};
  const auto times = TimesChosenIn1000(2);
  for (const char name : {'a', 'b', 'c', 'd'}) EXPECT_NEAR(times.at(name), 500, 60);
}

TEST_F(Choosing, EveryClientGetsAReason) {
  plan.select = Policy::kStrongest;
  plan.require = *Expression::Parse("cpu_cores >= 2");
  plan.classes = {{"big", *Expression::Parse("cpu_cores > 4")},
                  {"any", *Expression::Parse("cpu_cores > 0")}};
  fleet = {{"a", Cores(8)}, {"b", Cores(4)}, {"c", Cores(1)}, {"d", {}},
           {"e", Cores(9)}, {"f", Cores(9)}, {"g", Cores(9)}};
  fleet["h"] = Cores(9);
  fleet["h"].trains = false;
  fleet["e"].presence = Presence::kBusy;
  fleet["f"].presence = Presence::kAway;
  fleet["g"].stats = {.last_selected = 10, .failures = 2};
  const Selection selection = Choose(1);
  EXPECT_THAT(selection.chosen,
              ElementsAre(Pair(
                  "a", testing::FieldsAre("among the strongest", "big", std::nullopt, false))));
  EXPECT_EQ(selection.passed_over, (decltype(selection.passed_over){
                                       {"others are stronger", {"b"}},
                                       {"does not meet --require: cpu_cores >= 2 is false", {"c"}},
                                       {"does not meet --require: it has no cpu_cores", {"d"}},
                                       {"busy", {"e"}},
                                       {"not connected", {"f"}},
                                       {"resting after a failure", {"g"}},
                                       {"only evaluates", {"h"}}}));
  EXPECT_EQ(Cohort(3), "abg") << "one that rests is better than none";
  EXPECT_EQ(Cohort(1, 12), "g");
}

TEST_F(Choosing, SpeedGoesByHardwareUntilItHasTimes) {
  plan.select = Policy::kSpeed;
  fleet = {{"a", Cores(64)}, {"b", Cores(16)}, {"c", Cores(1)}};
  EXPECT_EQ(Cohort(1, 1), "a");
  fleet["d"] = {{{"cpu_cores", int64_t{8}}, {"vram_free_bytes", 8 * kGB}}};
  EXPECT_EQ(Cohort(1, 1), "d");
  fleet["d"].properties["backend"] = "cpu"s;
  EXPECT_EQ(Cohort(1, 1), "a");

  fleet = {{"a", Cores(64, 50)}, {"b", Cores(16, 10)}, {"c", Cores(1, 40)}, {"e", Cores(36)}};
  const Selection selection = Choose(2);
  EXPECT_EQ(selection.chosen.at("b").score, 10);
  EXPECT_NEAR(*selection.chosen.at("e").score, 40.0 / 6, 1e-9) << "the throttled one sets no scale";
}

TEST_F(Choosing, SpeedSharesPlacesAmongTheNearlyAsFastAndTheUnknown) {
  plan.select = Policy::kSpeed;
  fleet = {{"a", Cores(4, 10)}, {"b", Cores(4, 12)}, {"c", Cores(4, 13)}, {"d", {}}};
  const auto often = testing::Gt(280);
  EXPECT_THAT(TimesChosenIn1000(1),
              ElementsAre(Pair('a', often), Pair('b', often), Pair('d', often)));
}

TEST_F(Choosing, SpeedTriesTheUntimedEarlyAndTheSlowNowAndThen) {
  plan.select = Policy::kSpeed;
  fleet = {{"a", Cores(64, 1)}, {"b", Cores(4, 9)}, {"c", Cores(1)}};
  EXPECT_EQ(Cohort(1, 2), "c");
  fleet["c"].stats = {.last_selected = 2, .seconds = 5};
  EXPECT_EQ(Cohort(1, 3), "a");
  EXPECT_EQ(Cohort(1, 10), "b");
}

TEST_F(Choosing, OortScoresByUtilityStalenessAndTime) {
  plan.select = Policy::kOort;
  const auto seen = [](uint64_t round, double seconds, double utility) {
    return Member{.stats = {.last_selected = round, .seconds = seconds, .utility = utility}};
  };
  fleet = {{"a", seen(9, 1, 100)}, {"b", seen(4, 1, 200)},    {"c", seen(9, 1, 300)},
           {"d", seen(9, 1, 100)}, {"e", seen(9, 1.25, 1e9)}, {"f", seen(9, 10, 300)}};
  const auto bonus = [](double last) { return std::sqrt(0.1 * std::log(11) / last); };
  const Selection selection = Choose(3);
  EXPECT_DOUBLE_EQ(*selection.chosen.at("b").score, 0.5 + bonus(4));
  EXPECT_DOUBLE_EQ(*selection.chosen.at("c").score, 1 + bonus(9));
  EXPECT_NEAR(*selection.chosen.at("e").score, (1 + bonus(9)) * 0.8 * 0.8, 1e-12) << "it is capped";
}

TEST_F(Choosing, OortExploresLessAsRoundsGoBy) {
  plan.select = Policy::kOort;
  for (char name = 'a'; name < 'k'; ++name) {
    fleet[{name}] = {.stats = {.last_selected = 1, .seconds = 1, .utility = name}};
    fleet[{name, '+'}] = {};
  }
  EXPECT_EQ(std::ranges::count(Cohort(10, 2), '+'), 9);
  EXPECT_EQ(std::ranges::count(Cohort(10, 500), '+'), 2);
  is_retry = true;
  EXPECT_EQ(std::ranges::count(Cohort(10, 2), '+'), 0);
}

TEST(Learning, SmoothsTimesAndTakesTheBestLossThatIsANumber) {
  ClientStats stats;
  UpdateStats(stats, 8, 10, {{"train_loss", 2.0}, {"train_loss_rms", 3.0}});
  EXPECT_EQ(stats.utility, 30);
  UpdateStats(stats, 4, 10, {{"train_loss", double{NAN}}});
  EXPECT_EQ(stats.seconds, 6);
  EXPECT_EQ(stats.utility, 10);
  UpdateStats(stats, 4, int64_t{1} << 53, {{"loss", -1e308}});
  EXPECT_TRUE(std::isfinite(*stats.utility));
}

TEST_F(Choosing, TheFairShareGoesInBatchesToThoseHeardLessThanTheMean) {
  plan = {.select = Policy::kStrongest, .fair_share = 0.1};
  for (char name = 'a'; name <= 'f'; ++name)
    fleet[{name}] = {{{"cpu_cores", 8.0}}, {.used = 9, .last_used = 2}};
  fleet["x"].stats = {.used = 1, .last_used = 9};
  fleet["y"].stats = {.used = 1, .last_used = 8};
  fleet["z"].stats = {};
  EXPECT_EQ(Cohort(6), "abcdyz");
  fleet["y"].presence = fleet["z"].presence = Presence::kBusy;
  EXPECT_EQ(Cohort(6), "abcdex");
  credit = 0.6;
  EXPECT_EQ(Cohort(6), "abcdef");
}

TEST(SelectionPlan, OverSelectionRoundsUpButNotForBinarysSake) {
  EXPECT_EQ(SelectionPlan{.over_select = 1.1}.Invitations(10), 11);
  EXPECT_EQ(SelectionPlan{.over_select = 1.1}.Invitations(2), 3);
}

}  // namespace
}  // namespace fedagg
