// Scripted runs that test how the coordinator uses selection.

#include "tests/support/matchers.h"
#include "tests/support/script.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

class Cohorts : public Script {
 protected:
  Cohorts() { plan.rounds = 1000; }

  // Runs up to the first fit, with clients a, b, c, ... that have these numbers of cores.
  std::string StartWith(const std::vector<int64_t>& cores) {
    plan.min_clients = cores.size();
    plan.has_initial_model = true;
    for (char name = 'a'; const int64_t count : cores) Join({name++}, {{"cpu_cores", count}});
    return Commit();
  }

  std::string ReportProperties(uint64_t id, ScalarMap properties) {
    return Reply(id, TaskResponse{.values = std::move(properties)});
  }

  // Connection i takes seconds[i - 1] for each fit. Returns the records of the successful rounds.
  std::vector<RoundRecord> RunRounds(size_t rounds, const std::vector<int>& seconds) {
    std::vector<RoundRecord> records;
    while (records.size() < rounds) {
      for (const auto& [id, assign] : tasks) {
        if (std::exchange(started_[id], assign.task) == assign.task) continue;
        if (assign.kind == TaskKind::kFit) due_.emplace(now + seconds.at(id - 1) * 1s, id);
      }
      const std::string step = StepToNext();
      if (step.find("dismiss") != std::string::npos) break;
      if (!step.ends_with("aggregate")) continue;
      Commit();
      records.push_back(record);
    }
    return records;
  }

  void Reset() {
    coordinator.reset();
    stored.reset();
    connections = 0;
    tasks.clear();
    started_.clear();
    due_.clear();
  }

 private:
  std::string StepToNext() {
    const TimePoint wake_up = *coordinator->NextWakeUp();
    if (due_.empty() || wake_up < due_.begin()->first) return Wait(wake_up - now);
    const auto [time, id] = due_.extract(due_.begin()).value();
    now = time;
    return Reply(id);
  }

  std::map<uint64_t, TaskId> started_;
  std::set<std::pair<TimePoint, uint64_t>> due_;
};

TEST_F(Cohorts, DoNotDependOnTheOrderOfJoining) {
  plan.min_clients = 6;
  plan.clients_per_round = 2;
  plan.has_initial_model = true;
  for (const Policy policy : {Policy::kRandom, Policy::kStrongest}) {
    plan.selection = {.select = policy, .fair_share = 0.25};
    const auto cohorts = [&](std::string_view order) {
      Reset();
      std::map<std::string, uint64_t> ids;
      for (const char name : order) Join({name}), ids[{name}] = connections;
      const auto is_fit = [&](uint64_t id, int64_t round) {
        return tasks.at(id).kind == TaskKind::kFit &&
               tasks.at(id).config.at("server_round") == Scalar(round);
      };
      Commit();
      std::vector<std::vector<std::string>> selected;
      for (int64_t round = 1; round <= 12; ++round) {
        for (const auto& [name, id] : ids) {
          if (is_fit(id, round)) Reply(id);
        }
        Commit();
        selected.push_back(record.selected);
      }
      return selected;
    };
    const auto first = cohorts("abcdef");
    EXPECT_EQ(cohorts("fbdcea"), first);
    EXPECT_GT(std::set(first.begin(), first.end()).size(), 2);
  }
}

TEST_F(Cohorts, AnUnfitClientGetsNoTaskAndCountsTowardsNoQuorum) {
  plan.min_clients = 3;
  plan.selection.require = *Expression::Parse("cpu_cores < 8");
  Join("a", {{"cpu_cores", 64.0}});
  Join("b");
  EXPECT_EQ(Join("c", {{"cpu_cores", 2.0}}), "table; get_parameters 3");
  Reply(3);
  EXPECT_EQ(Commit(), "fit 3");
  EXPECT_EQ(Reply(3), "accept c; aggregate");
}

TEST_F(Cohorts, AKeyThatNobodyHasIsReportedAtOnceAndWhenTheRoundFails) {
  plan.selection = {.require = *Expression::Parse("cpu_core > 2"), .rank_by = RankKey{"tier"}};
  EXPECT_EQ(StartWith({4, 4}), "");
  const std::string typo =
      "no client has 'cpu_core', which --require uses; the nearest is 'cpu_cores'";
  EXPECT_THAT(log, Contains(typo));
  EXPECT_THAT(log, Contains(HasSubstr("no client has 'tier', which --rank-by uses")));
  EXPECT_EQ(Wait(60s), "round 1 failed");
  EXPECT_THAT(*record.failure, HasSubstr(typo));
  EXPECT_THAT(record.selection.passed_over.begin()->second, ElementsAre("a", "b"));
}

TEST_F(Cohorts, EachClassGetsOnlyItsOwnConfiguration) {
  plan.fit_config = {{"batch", 64.0}, {"lr", 0.1}};
  plan.selection = {.classes = {{"small", *Expression::Parse("cpu_cores <= 4")},
                                {"smallish", *Expression::Parse("cpu_cores <= 8")}},
                    .class_config = {{"small.batch", 8.0}, {"smallish.steps", 5.0}}};
  StartWith({4, 8, 16});
  const ScalarMap::value_type round = {"server_round", int64_t{1}};
  EXPECT_EQ(tasks.at(1).config, (ScalarMap{{"batch", 8.0}, {"lr", 0.1}, round}));
  EXPECT_EQ(tasks.at(2).config, (ScalarMap{{"batch", 64.0}, {"lr", 0.1}, {"steps", 5.0}, round}));
  EXPECT_EQ(tasks.at(3).config, (ScalarMap{{"batch", 64.0}, {"lr", 0.1}, round}));
}

TEST_F(Cohorts, OverSelectionClosesOnTheFirstAndLeavesTheRestToFinish) {
  plan.clients_per_round = 2;
  plan.evaluate_every = 1;
  plan.selection.over_select = 2;
  EXPECT_EQ(StartWith({1, 1, 1, 1}), "fit 1; fit 2; fit 3; fit 4");
  Reply(4);
  EXPECT_EQ(Reply(2), "accept b; aggregate");
  now += 7s;
  EXPECT_EQ(Reply(3), "");
  EXPECT_EQ(Commit(), "evaluate 2; evaluate 4");
  Reply(2);
  EXPECT_EQ(Reply(4), "round 1 ok; fit 2; fit 3; fit 4");
  const std::string closed = "the round closed with 2 updates";
  EXPECT_THAT(record.fit.rejected, ElementsAre(FieldsAre("a", closed), FieldsAre("c", closed)));
  EXPECT_EQ(fleet.clients.at("c").stats.seconds, 7);
  EXPECT_EQ(fleet.clients.at("a").stats.failures, 0);
  EXPECT_THAT(log, testing::Not(Contains(HasSubstr("too late"))));
}

TEST_F(Cohorts, AFailedAttemptIsNotRepeatedWithTheSameBrokenFavourite) {
  plan.clients_per_round = 1;
  plan.selection.select = Policy::kStrongest;
  EXPECT_EQ(StartWith({8, 4}), "fit 1");
  EXPECT_EQ(Reply(1, Error{"out of memory"}), "discard; round 1 failed; fit 2");
  Reply(2);
  EXPECT_EQ(Commit(), "round 1 ok; fit 1");
}

TEST_F(Cohorts, SpeedLearnsWhoIsFastWhateverTheyClaim) {
  plan.clients_per_round = 2;
  plan.selection.select = Policy::kSpeed;
  StartWith({64, 64, 2, 1});
  const auto records = RunRounds(9, {30, 20, 2, 3});
  EXPECT_THAT(records[0].selected, ElementsAre("a", "b"));
  for (size_t i = 3; i < 9; ++i) EXPECT_THAT(records[i].selected, ElementsAre("c", "d"));
}

TEST_F(Cohorts, TheFairShareHoldsAfterEveryRoundThoughTheSlowWouldBeOutrun) {
  plan.clients_per_round = 4;
  plan.selection = {.select = Policy::kStrongest, .over_select = 1.25, .fair_share = 0.15};
  StartWith({8, 8, 8, 8, 8, 1, 1, 1, 1});
  double updates = 0;
  double reserved = 0;
  for (const RoundRecord& round : RunRounds(100, {1, 1, 1, 1, 1, 20, 30, 40, 50})) {
    for (const auto& [name, result] : round.fit.accepted) {
      ++updates;
      reserved += round.selection.chosen.at(name).reserved ? 1 : 0;
    }
    ASSERT_GE(reserved / updates, 0.15 - 1e-9) << "round " << round.round;
  }
  EXPECT_LT(reserved / updates, 0.16);
  // The reserved places go in turn to the slow clients and to e, which is always outrun. Only in
  // round 1 do they go to any two clients.
  const auto used = [&](const char* name) { return fleet.clients.at(name).stats.used; };
  EXPECT_GE(used("e") + used("f") + used("g") + used("h") + used("i"), reserved - 2);
  const auto [min, max] = std::minmax({used("f"), used("g"), used("h"), used("i")});
  EXPECT_GE(min, (reserved - 2) / 5);
  EXPECT_LE(max, min + 1);
}

TEST_F(Cohorts, AShareThatABusyClientMissedIsMadeUp) {
  plan.clients_per_round = 3;
  plan.selection = {.over_select = 1.3, .fair_share = 0.1};
  StartWith({1, 1, 1, 1});
  RunRounds(300, {1, 1, 1, 20});
  EXPECT_GE(fleet.clients.at("d").stats.used, 85);
}

TEST_F(Cohorts, SlowClientsThatMissEveryDeadlineEndNoRun) {
  std::vector<int64_t> cores(26, 1);
  std::vector<int> seconds(26, 100'000);
  std::fill_n(cores.begin(), 4, 64);
  std::fill_n(seconds.begin(), 4, 1);
  for (const auto& [cohort, selection] : std::vector<std::pair<size_t, SelectionPlan>>{
           {4, {.select = Policy::kStrongest, .fair_share = 0.25}},
           {2, {.select = Policy::kStrongest, .fair_share = 0.5}},
           {2, {.select = Policy::kSpeed}}}) {
    Reset();
    plan.clients_per_round = cohort;
    plan.selection = selection;
    StartWith(cores);
    EXPECT_LE(std::ranges::max(RunRounds(20, seconds), {}, &RoundRecord::attempt).attempt, 2);
    EXPECT_EQ(record.round, 20);
  }
  EXPECT_THAT(log, Contains(HasSubstr("the --fair-share is a whole cohort behind")));
}

TEST_F(Cohorts, TheFairShareHoldsHoweverManyAreInvited) {
  plan.clients_per_round = 2;
  plan.selection = {.select = Policy::kStrongest, .over_select = 3, .fair_share = 0.5};
  StartWith({8, 8, 8, 1, 1, 1, 1, 1, 1, 1});
  RunRounds(30, {1, 1, 1, 9, 9, 9, 9, 9, 9, 9});
  EXPECT_GE(stored->fair_credit, 0);
}

TEST_F(Cohorts, AGoodAnswerThatIsOutrunEndsARunOfFailures) {
  plan.clients_per_round = 1;
  plan.selection.over_select = 2;
  StartWith({1, 1});
  const auto win = [&] { return Reply(1), Commit(); };
  Reply(2, Error{"out of memory"});
  win();
  win();
  EXPECT_EQ(fleet.clients.at("b").stats.failures, 1);
  Reply(2);
  win();
  EXPECT_EQ(fleet.clients.at("b").stats.failures, 0);
}

TEST_F(Cohorts, PropertiesAreRefreshedButANameStays) {
  plan.quorum = 1;
  plan.selection = {.require = *Expression::Parse("cpu_cores > 2"), .refresh_every = 2};
  EXPECT_EQ(StartWith({4, 1, 4, 1}), "fit 1; fit 3");
  const auto finish = [&] { return Reply(1), Reply(3), Commit(); };
  EXPECT_EQ(finish(), "round 1 ok; fit 1; fit 3");
  EXPECT_EQ(finish(),
            "round 2 ok; get_properties 1; get_properties 2; get_properties 3; get_properties 4");
  ReportProperties(1, {{"cpu_cores", 1.0}});
  ReportProperties(2, {{"cpu_cores", 8.0}, {"name", "a"s}});
  EXPECT_EQ(Reply(3, Error{"it failed"}), "");
  EXPECT_EQ(Wait(plan.properties_timeout), "fit 2; fit 3");
  Reply(2), Reply(3), Commit();
  EXPECT_EQ(fleet.clients.at("b").properties, (ScalarMap{{"cpu_cores", 8.0}, {"name", "b"s}}));
  EXPECT_EQ(record.seconds.wait, 30);
}

TEST_F(Cohorts, ARoundThatCannotFormAsksTheUnfitAgain) {
  plan.selection = {.require = *Expression::Parse("cpu_cores > 2"), .refresh_every = 5};
  EXPECT_EQ(StartWith({1}), "");
  EXPECT_EQ(Wait(29s), "");
  EXPECT_EQ(coordinator->NextWakeUp(), now + 1s);
  EXPECT_EQ(Wait(1s), "get_properties 1");
  now += 20s;
  EXPECT_EQ(ReportProperties(1, {{"cpu_cores", 1.0}}), "");
  EXPECT_EQ(Wait(10s), "round 1 failed; get_properties 1");
  EXPECT_EQ(ReportProperties(1, {{"cpu_cores", 4.0}}), "fit 1");
}

TEST_F(Cohorts, ADeterministicRunStartsFromTheFirstThatIsFit) {
  plan.deterministic = true;
  plan.selection.require = *Expression::Parse("cpu_cores > 2");
  Join("a", {{"cpu_cores", 1.0}});
  EXPECT_EQ(Join("b", {{"cpu_cores", 4.0}}), "table; get_parameters 2");
}

TEST_F(Cohorts, ADeterministicRunKeepsItsMembersFirstProperties) {
  plan.deterministic = true;
  plan.clients_per_round = 1;
  plan.selection.select = Policy::kStrongest;
  EXPECT_EQ(StartWith({2, 4}), "fit 2");
  Join("a", {{"cpu_cores", 64.0}});
  Reply(2);
  EXPECT_EQ(Commit(), "round 1 ok; fit 2");
}

TEST_F(Cohorts, AHooksCohortSetsTheQuorumAndLosesAClientThatLeftMeanwhile) {
  plan.selection.by_hook = true;
  EXPECT_EQ(StartWith({1, 1, 1, 1, 1, 1, 1}), "select");
  EXPECT_EQ(cohort_request.clients.size(), 7);
  Leave(2);
  EXPECT_EQ(Step(event::CohortSelected{TaskId{999}, {"a"}}), "");
  EXPECT_EQ(Step(event::CohortSelected{cohort_request.task, {"a", "b", "c", "z"}}), "fit 1; fit 3");
  Reply(1);
  Reply(3);
  EXPECT_EQ(Commit(), "round 1 ok; select");
  EXPECT_THAT(record.selection.passed_over.at("left while the hook ran"), ElementsAre("b"));
}

TEST_F(Cohorts, ADeterministicRunAsksTheHookAgainWhenItsClientIsBack) {
  plan.deterministic = plan.selection.by_hook = true;
  StartWith({1, 1});
  Leave(2);
  EXPECT_EQ(Step(event::CohortSelected{cohort_request.task, {"b"}}), "");
  EXPECT_EQ(Join("b"), "select");
  EXPECT_EQ(Step(event::CohortSelected{cohort_request.task, {"b"}}), "fit 3");
}

}  // namespace
}  // namespace fedagg
