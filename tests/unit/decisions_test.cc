// Tests the quorum, the first model and the best model. No single client may decide them, either by
// its answer or by its absence.

#include <cmath>

#include "core/update/summary.h"
#include "server/coordinator/early_stopping.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/script.h"

namespace fedagg {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

TEST_F(Script, TheLastClientDoesNotFinishTheRunAlone) {
  plan.max_failed_rounds = 2;
  Start(3);
  Leave(1);
  Leave(2);
  EXPECT_EQ(Reply(3), "accept c; discard; round 1 failed");
  EXPECT_EQ(Wait(plan.round_timeout), "round 1 failed; dismiss 3");
  EXPECT_EQ(Leave(3), "fail");
  EXPECT_THAT(outcome, FailsWith("the quorum is 2"));
}

TEST_F(Script, ANewcomerWaitsForASecondClient) {
  Start(3);
  for (const uint64_t id : {1, 2, 3}) Leave(id);
  EXPECT_EQ(Join("d"), "");
  EXPECT_EQ(Join("e"), "fit 4; fit 5");
}

TEST_F(Script, TheFloorFollowsASmallerCohort) {
  plan.clients_per_round = 1;
  Start(3);
  const auto chosen =
      std::ranges::find(tasks, TaskKind::kFit, [](const auto& task) { return task.second.kind; });
  EXPECT_THAT(Reply(chosen->first), HasSubstr("aggregate"));
}

TEST_F(Script, ClientsWithNoFitAreOutsideTheQuorumAndStillEvaluate) {
  plan.evaluate_every = 1;
  Start(4);
  Reply(1);
  Reply(2);
  Reply(3, NotImplemented{});
  EXPECT_EQ(Reply(4, NotImplemented{}), "aggregate");
  EXPECT_EQ(Commit(), "evaluate 1; evaluate 2; evaluate 3; evaluate 4");
  for (const uint64_t id : {1, 2, 3}) Reply(id);
  EXPECT_EQ(Reply(4), "round 1 ok; fit 1; fit 2");
  Reply(1);
  Reply(2);
  EXPECT_EQ(Commit(), "evaluate 1; evaluate 2; evaluate 3; evaluate 4");
}

TEST_F(Script, ARunInWhichNobodyCanTrainEndsAtOnce) {
  Start(2);
  Reply(1, NotImplemented{});
  EXPECT_EQ(Reply(2, NotImplemented{}), "discard; round 1 failed; dismiss 1; dismiss 2");
}

TEST_F(Script, AClientThatFailsTheRequirementWhenItRejoinsDoesNotTrain) {
  plan.selection.require = *Expression::Parse("cpu_cores >= 2");
  plan.has_initial_model = true;
  plan.quorum = 1;
  for (const char* name : {"a", "b"}) Join(name, {{"cpu_cores", int64_t{2}}});
  EXPECT_EQ(Commit(), "fit 1; fit 2");
  Leave(1);
  EXPECT_EQ(Join("a", {{"cpu_cores", int64_t{1}}}), "");
  EXPECT_EQ(Reply(2), "accept b; aggregate");
  EXPECT_THAT(stored->fleet.clients.at("a").unmet,
              HasSubstr("cpu_cores >= 2 is false (cpu_cores is 1)"));
}

TEST_F(Script, SavingAModelThatAwaitsItsEvaluationNeedsNoClients) {
  plan.evaluate_every = 1;
  Start(1);
  Reply(1);
  coordinator.reset();
  plan.wait_for_commands = true;
  EXPECT_EQ(Step(event::CommandReceived{CommandId{1}, {Command::kSave}}), "keep 1; obeyed at 1");
}

class FirstModel : public Script {
 protected:
  static TaskResponse Offer(double value, size_t length = 40, DType dtype = DType::kF32) {
    const SealedModel model = MakeModel({{{dtype, {length}}, Values(length, value)}});
    return {.examples = 1, .summary = std::make_shared<ModelSummary>(ModelSummary::Of(*model))};
  }

  // Joins clients a, b, c, ..., from the strongest to the weakest.
  std::string JoinAll(size_t clients) {
    plan.min_clients = clients;
    std::string last;
    for (size_t i = 0; i < clients; ++i) {
      last = Join({static_cast<char>('a' + i)}, {{"cpu_cores", static_cast<int64_t>(clients - i)}});
    }
    return last;
  }

  // Returns the client whose parameters a robust run takes. The weakest client answers first.
  std::optional<std::string> Chosen(const Answer& a, const Answer& b, const Answer& c) {
    coordinator.reset();
    connections = 0;
    fleet = {};
    plan.tolerated = 1;
    JoinAll(3);
    Reply(3, c);
    Reply(2, b);
    Reply(1, a);
    return fleet.initial_parameters_from;
  }
};

TEST_F(FirstModel, ARobustRunAsksTheStrongestFewAndTheNextForEachThatFails) {
  plan.tolerated = 1;
  EXPECT_EQ(JoinAll(5), "table; get_parameters 1; get_parameters 2; get_parameters 3");
  EXPECT_EQ(Reply(1, Offer(1)), "");
  EXPECT_EQ(Reply(2, Error{"bad"}), "get_parameters 4");
  EXPECT_EQ(Reply(3, Offer(1)), "");
  EXPECT_EQ(Reply(4, Offer(1)), "adopt");
}

TEST_F(FirstModel, IsTheStrongestClientsAmongThoseThatAgreeWithMost) {
  EXPECT_EQ(Chosen(Offer(0.3), Offer(0.1), Offer(0.2)), "a");
  for (const TaskResponse& odd :
       {Offer(1e30), Offer(0), Offer(0.1, 41), Offer(0.1, 40, DType::kF16)}) {
    EXPECT_EQ(Chosen(odd, Offer(0.1), Offer(0.2)), "b");
  }
  EXPECT_THAT(log, Contains(HasSubstr("the initial parameters of a differ from those of b")));
  EXPECT_EQ(Chosen(Offer(1, 40, DType::kF16), Offer(1), Offer(1, 40, DType::kF64)), "a");
  EXPECT_EQ(
      Chosen(Offer(0x1p60, 1, DType::kI64), Offer(0, 1, DType::kI64), Offer(500, 1, DType::kI64)),
      "b");
  EXPECT_EQ(Chosen(Offer(0, 2), Offer(0.001, 2), Offer(2, 2)), "a");
}

TEST_F(FirstModel, IsNotTakenWithoutAMajorityOrFromOneClientAlone) {
  EXPECT_EQ(Chosen(Offer(1, 40), Offer(1, 41), Offer(1, 42)), std::nullopt);
  EXPECT_EQ(Chosen(Offer(1e30), Offer(1), NotImplemented{}), std::nullopt);
  EXPECT_EQ(Chosen(Offer(1), NotImplemented{}, NotImplemented{}), std::nullopt);
  EXPECT_EQ(Commit(), "fit 1; fit 2; fit 3");
  EXPECT_EQ(Chosen(NotImplemented{}, Offer(1), Offer(2)), "b");
}

TEST_F(FirstModel, WithoutParametersMostUpdatesOfRoundOneSettleTheLayout) {
  JoinAll(3);
  Reply(1, NotImplemented{});
  Reply(2, NotImplemented{});
  EXPECT_EQ(Reply(3, NotImplemented{}), "adopt");
  Commit();
  Reply(1, Offer(1, 41));
  Reply(2, Offer(1));
  EXPECT_EQ(Reply(3, Offer(1, 40, DType::kF64)), "accept c; aggregate");
  const RoundRecord& round = *stored->unevaluated;
  EXPECT_THAT(round.fit.rejected, ElementsAre(FieldsAre("a", HasSubstr("differs from most"))));
  EXPECT_EQ(round.timeline.front().end, TaskEnd::kInvalid);
}

class BestModel : public testing::Test {
 protected:
  using Losses = std::map<std::string, double>;  // A NaN stands for a failed evaluation.

  void Evaluate(const Losses& losses, const std::map<std::string, int64_t>& examples = {}) {
    RoundRecord record{.round = ++round};
    for (const auto& [name, loss] : losses) {
      if (std::isnan(loss)) {
        record.evaluation.rejected.push_back({name, "the loss is NaN"});
      } else {
        record.evaluation.accepted[name] = {examples.contains(name) ? examples.at(name) : 1, loss};
      }
    }
    if (auto after = UpdateEarlyStopping(early_stopping, round, *Measure(record, plan), plan);
        after.ok())
      early_stopping = *after;
  }

  RunPlan plan;
  EarlyStoppingState early_stopping;
  uint64_t round = 0;
};

TEST_F(BestModel, TheAbsenceOfTheWorstSiteMakesNoRoundLookBetter) {
  Evaluate({{"a", 1.0}, {"b", 2.0}, {"c", 9.0}});
  Evaluate({{"a", 0.9}, {"b", 1.9}, {"c", NAN}});
  EXPECT_THAT(*early_stopping.best, FieldsAre(2, testing::DoubleEq((0.9 + 1.9 + 9) / 3)));
  Evaluate({{"a", 0.8}, {"b", 1.8}, {"c", 8.8}});
  EXPECT_THAT(*early_stopping.best, FieldsAre(3, testing::DoubleEq(3.8)));
  EXPECT_EQ(early_stopping.evaluations_without_gain, 0);
  Evaluate({{"a", 0.85}, {"b", 1.85}, {"c", NAN}});
  EXPECT_EQ(early_stopping.best->round, 3);
  EXPECT_EQ(early_stopping.evaluations_without_gain, 1);
}

TEST_F(BestModel, IsNotAModelThatMostSitesCannotEvaluate) {
  Evaluate({{"a", 1}, {"b", 1}, {"c", 1}});
  Evaluate({{"a", 0.1}, {"b", NAN}, {"c", NAN}});
  EXPECT_EQ(early_stopping.best->round, 1);
}

TEST_F(BestModel, SmallCohortsWithNoCommonClientMayGiveTheBestModelButUseNoPatience) {
  Evaluate({{"a", 1}, {"b", 2}});
  Evaluate({{"c", 10}, {"d", 20}});
  EXPECT_EQ(early_stopping.evaluations_without_gain, 0);
  Evaluate({{"e", 0.5}, {"f", 1}});
  EXPECT_EQ(early_stopping.best->round, 3);
}

TEST_F(BestModel, AFigureOfRelease010IsAMeanAndIsComparedWithOne) {
  plan.tolerated = 1;
  early_stopping = {Best{++round, 3.9}, 3.9};
  Evaluate({{"a", 0.9}, {"b", 4.9}, {"c", 5.4}});
  EXPECT_THAT(*early_stopping.best, FieldsAre(2, 4.9));
}

TEST_F(BestModel, AFirstEvaluationThatALiarCouldDecideDoesNotStand) {
  plan.tolerated = 1;
  Evaluate({{"a", 1}, {"b", NAN}, {"liar", -9}});
  Evaluate({{"a", 0.9}, {"b", 1.9}, {"liar", 5}});
  Evaluate({{"a", 0.8}, {"b", 1.8}, {"liar", 6}});
  EXPECT_EQ(early_stopping.best->round, 3);
}

TEST_F(BestModel, LargeCohortsAreComparedAsSamplesWithFailuresAtTheirWorst) {
  const auto cohort = [](char first, const Values& values) {
    Losses losses;
    for (const double value : values) losses[{first++}] = value;
    return losses;
  };
  Evaluate(cohort('a', {1, 1, 1, 1, 6}));
  Evaluate(cohort('f', {1, 1, 1, 1, 5, NAN}));
  EXPECT_EQ(early_stopping.best->round, 1);
  Evaluate(cohort('m', {1, 1, 1, 1, 5}));
  EXPECT_EQ(early_stopping.best->round, 3);
}

TEST_F(BestModel, UnderARobustRuleALiarPicksNeitherTheBestNorTheEnd) {
  plan.tolerated = 1;
  for (const double lie : {5.0, -3e38, 3e38, 0.0, 3e38}) {
    const double fall = 0.01 * static_cast<double>(round);
    Evaluate({{"a", 1 - fall}, {"b", 2 - fall}, {"c", 3 - fall}, {"d", 4 - fall}, {"liar", lie}},
             {{"liar", int64_t{1} << 53}});
    EXPECT_EQ(early_stopping.best->round, round);
    EXPECT_EQ(early_stopping.evaluations_without_gain, 0);
    EXPECT_THAT(early_stopping.best->value, testing::AllOf(testing::Gt(1), testing::Lt(4)));
  }
}

TEST_F(BestModel, WithTooFewClientsToOutvoteALiarAllMustAgree) {
  plan.tolerated = 1;
  Evaluate({{"a", 1}, {"liar", 1}});
  Evaluate({{"a", 2}, {"liar", -9}});
  Evaluate({{"a", 0.5}, {"liar", 9}});
  EXPECT_EQ(early_stopping.best->round, 1);
  EXPECT_EQ(early_stopping.evaluations_without_gain, 0);
}

}  // namespace
}  // namespace fedagg
