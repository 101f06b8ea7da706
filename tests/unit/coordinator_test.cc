// Scripted runs that test the phases and their failures.

#include "server/coordinator/coordinator.h"

#include <cmath>

#include "server/coordinator/task_results.h"
#include "tests/support/matchers.h"
#include "tests/support/script.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

constexpr int64_t kGB = 1'000'000'000;

TEST_F(Script, AResumedRunFirstEvaluatesTheModelThatItHadCommitted) {
  plan.evaluate_every = 1;
  Start(1);
  EXPECT_EQ(Reply(1), "accept a; aggregate");
  coordinator.reset();
  EXPECT_EQ(Join("a"), "table; adopt");
  EXPECT_EQ(Commit(), "evaluate 2");
  EXPECT_EQ(Reply(2), "round 1 ok; fit 2");
  EXPECT_EQ(fleet.clients.at("a").accepted, 1);
  EXPECT_EQ(fleet.clients.at("a").joins, 2);
}

TEST_F(Script, ARunThatEndedUnannouncedTellsItsClientsWhenTheyReturn) {
  plan.rounds = 1;
  Start(1);
  Reply(1);
  EXPECT_EQ(Commit(), "round 1 ok; dismiss 1");
  coordinator.reset();
  EXPECT_EQ(Wait(1s), "");
  EXPECT_EQ(Connect(), "dismiss 2");
  EXPECT_EQ(Leave(2), "done");
}

TEST_F(Script, ADeterministicRunKeepsToItsMembersAndWaitsForThem) {
  plan.deterministic = true;
  plan.quorum = 1;
  EXPECT_EQ(Start(2), "fit 1; fit 2");
  EXPECT_EQ(Join("c"), "disconnect 3");
  EXPECT_EQ(Reply(1), "accept a");
  EXPECT_EQ(Leave(2), "");
  EXPECT_EQ(Join("b"), "fit 4");
  EXPECT_EQ(Reply(4), "accept b; aggregate");
}

TEST_F(Script, EarlyStoppingFollowsTheServersMetric) {
  plan.rounds = 9;
  plan.evaluator = Evaluator::kCommand;
  plan.monitored = {.figure = "server.f1", .maximize = true, .min_delta = 0.1, .patience = 2};
  Start(1);
  const auto round = [&](ServerEvaluation result) {
    Reply(1);
    EXPECT_EQ(Commit(), "run command");
    return Step(event::ModelEvaluated{evaluation, std::move(result)});
  };
  EXPECT_EQ(round({{{"f1", 0.5}}}), "round 1 ok; fit 1");
  EXPECT_EQ(round({{{"f1", 0.55}}}), "round 2 ok; fit 1");
  EXPECT_EQ(round({.failure = "crashed"}), "round 3 ok; fit 1");
  EXPECT_EQ(round({{{"f1", 0.4}}}), "round 4 ok; dismiss 1");
  EXPECT_THAT(stored->early_stopping.best, Optional(FieldsAre(2, 0.55)));
  EXPECT_EQ(Leave(1), "done");
}

TEST_F(Script, AWholeRun) {
  plan.rounds = 1;
  plan.evaluate_every = 1;
  plan.fit_config = {{"lr", 0.1}};
  EXPECT_EQ(Connect(), "get_properties 1");
  EXPECT_EQ(Connect(), "get_properties 2");
  EXPECT_EQ(Reply(2, TaskResponse{.values = {{"name", "b"s}, {"cpu_cores", int64_t{4}}}}), "");
  EXPECT_EQ(Reply(1, NotImplemented{}), "table; get_parameters 2");
  EXPECT_EQ(Reply(2), "adopt");
  EXPECT_EQ(Commit(), "fit 2; fit 1");
  EXPECT_EQ(tasks.at(1).config, (ScalarMap{{"lr", 0.1}, {"server_round", int64_t{1}}}));
  EXPECT_EQ(Reply(1), "accept unnamed-1");
  EXPECT_EQ(Reply(2), "accept b; aggregate");
  EXPECT_EQ(Commit(), "evaluate 2; evaluate 1");
  EXPECT_EQ(Reply(1), "");
  EXPECT_EQ(Reply(2), "round 1 ok; dismiss 1; dismiss 2");
  EXPECT_EQ(Leave(1), "");
  EXPECT_EQ(Leave(2), "done");
  EXPECT_EQ(fleet.initial_parameters_from, "b");
  EXPECT_EQ(coordinator->NextWakeUp(), std::nullopt);
}

TEST_F(Script, SaysAgainAndAgainWhomItWaitsForAndThenGivesUp) {
  plan.join_timeout = 1min;
  Join("a");
  while (coordinator->NextWakeUp() < TimePoint(1min)) Wait(*coordinator->NextWakeUp() - now);
  EXPECT_THAT(log, testing::Contains(HasSubstr("1 of 2 connected")).Times(testing::Ge(3)));
  EXPECT_EQ(Wait(1min), "dismiss 1");
  EXPECT_EQ(Leave(1), "fail");
  EXPECT_THAT(outcome, FailsWith("only 1 of 2 clients joined"));
}

TEST_F(Script, TheStrongestGivesTheParametersAndSilenceStallsNothing) {
  plan.min_clients = 4;
  Connect();
  Join("small", {{"vram_free_bytes", 2 * kGB}});
  Join("big", {{"vram_free_bytes", 8 * kGB}});
  Connect();
  EXPECT_EQ(Reply(4, NotImplemented{}), "");
  EXPECT_EQ(Wait(plan.properties_timeout), "table; get_parameters 3");
  Reply(3);
  EXPECT_EQ(Commit(), "fit 3; fit 2; fit 4");
}

TEST_F(Script, TheNextStrongestIsAskedWhenOneDiesRefusesOrFreezes) {
  plan.min_clients = 4;
  for (const int64_t cores : {4, 3, 2, 1}) Join(std::to_string(cores), {{"cpu_cores", cores}});
  EXPECT_EQ(Leave(1), "get_parameters 2");
  EXPECT_EQ(Reply(2, Error{"the model has no tensors"}), "get_parameters 3");
  EXPECT_EQ(Wait(60s), "get_parameters 4");
  EXPECT_EQ(Reply(3), "");
  Join("0");
  EXPECT_EQ(Reply(4, NotImplemented{}), "get_parameters 5");
  EXPECT_EQ(Reply(5, NotImplemented{}), "dismiss 2; dismiss 3; dismiss 4; dismiss 5");
  EXPECT_EQ(Wait(plan.shutdown_timeout), "fail");
  EXPECT_THAT(outcome, FailsWith("--initial-model"));
}

TEST_F(Script, ClientsSlowToTellTheirPropertiesAreStillUsed) {
  plan.min_clients = 1;
  Connect();
  EXPECT_EQ(Wait(plan.properties_timeout), "table");
  EXPECT_EQ(Reply(1, TaskResponse{.values = {{"name", "slow"s}}}), "get_parameters 1");
  Reply(1);
  EXPECT_THAT(fleet.clients, ElementsAre(testing::Key("slow")));
}

TEST_F(Script, ALateJoinerIsAskedOnceAndThenEligible) {
  Start(1);
  EXPECT_EQ(Connect(), "get_properties 2");
  EXPECT_EQ(Reply(2, TaskResponse{.values = {{"name", "late"s}}}), "");
  Reply(1);
  EXPECT_EQ(Commit(), "round 1 ok; fit 1; fit 2");
}

TEST_F(Script, AKilledClientIsNotWaitedFor) {
  Start(3);
  Reply(1);
  Reply(2);
  EXPECT_EQ(Leave(3), "aggregate");
  Commit();
  EXPECT_THAT(record.fit.rejected, ElementsAre(FieldsAre("c", "disconnected: killed")));
}

TEST_F(Script, AFrozenClientIsWaitedForUntilTheDeadlineAndItsLateAnswerIsNeverUsed) {
  plan.rounds = 3;
  Start(3);
  Reply(1);
  Reply(2);
  EXPECT_EQ(Wait(59s), "");
  EXPECT_EQ(Wait(1s), "aggregate");
  EXPECT_EQ(Commit(), "round 1 ok; fit 1; fit 2");
  EXPECT_THAT(record.fit.rejected, ElementsAre(FieldsAre("c", "no answer within 1m")));
  EXPECT_EQ(Reply(3), "");
  Reply(1);
  Reply(2);
  EXPECT_EQ(Commit(), "round 2 ok; fit 1; fit 2; fit 3");
  EXPECT_THAT(record.late, ElementsAre("c"));
  EXPECT_EQ(fleet.clients.at("c").late, 1);
}

TEST_F(Script, TooFewUpdatesFailTheRoundUntilTheRunEnds) {
  plan.rule = "krum with f=1";
  plan.rule_minimum = 5;
  plan.max_failed_rounds = 2;
  Start(5);
  for (const uint64_t id : {1, 2, 3, 4}) Reply(id);
  EXPECT_EQ(Reply(5, Error{"NaN"}), "discard; round 1 failed; fit 1; fit 2; fit 3; fit 4; fit 5");
  EXPECT_THAT(record.failure, Optional(HasSubstr("krum with f=1 needs 5")));
  for (const uint64_t id : {1, 2, 3, 4}) Reply(id);
  EXPECT_EQ(Leave(5), "discard; round 1 failed; dismiss 1; dismiss 2; dismiss 3; dismiss 4");
  Wait(plan.shutdown_timeout);
  EXPECT_THAT(outcome, FailsWith("round 1 failed 2 times in a row"));
}

TEST_F(Script, ARoundWaitsWithinABoundForEnoughClients) {
  plan.quorum = 2;
  EXPECT_EQ(Start(1), "");
  EXPECT_EQ(Wait(60s), "round 1 failed");
  EXPECT_THAT(record.failure, Optional(HasSubstr("the quorum is 2")));
  EXPECT_EQ(Join("b"), "fit 1; fit 2");
}

TEST_F(Script, TheDefaultQuorumIsAMajority) {
  Start(4);
  Reply(1);
  Reply(2);
  EXPECT_THAT(Wait(60s), HasSubstr("round 1 failed"));
  EXPECT_THAT(record.failure, Optional("2 of 4 updates accepted, but the quorum is 3"s));
}

TEST_F(Script, OneFastClientCannotCarryOnWithoutTheSlowMajority) {
  Start(5);
  Reply(1);
  EXPECT_EQ(Wait(60s), "discard; round 1 failed");
  EXPECT_EQ(Reply(2), "");
  EXPECT_EQ(Reply(3), "fit 1; fit 2; fit 3");
  Reply(1);
  Reply(2);
  EXPECT_THAT(Wait(60s), HasSubstr("round 1 failed"));
  EXPECT_THAT(record.failure, Optional(HasSubstr("the quorum is 3")));
}

TEST_F(Script, RejoiningDoesNotUndoARefusal) {
  Start(3);
  Reply(1, Error{"NaN"});
  EXPECT_EQ(Join("a"), "disconnect 1");
  Reply(2);
  Reply(3);
  Commit();
  EXPECT_THAT(record.fit.rejected, ElementsAre(FieldsAre("a", "NaN")));
}

TEST_F(Script, TheOnlySourceOfParametersMayDropAndComeBack) {
  plan.min_clients = 1;
  EXPECT_EQ(Join("a"), "table; get_parameters 1");
  EXPECT_EQ(Leave(1), "");
  EXPECT_EQ(Join("a"), "table; get_parameters 2");
}

TEST_F(Script, UnnamedClientsThatTookNoPartLeaveNoHistory) {
  Start(1);
  Connect();
  Reply(2, NotImplemented{});
  Leave(2);
  Reply(1);
  Commit();
  EXPECT_THAT(fleet.clients, ElementsAre(testing::Key("a")));
}

TEST_F(Script, AnAbortAfterTheLastRoundOnlyCutsTheWaitShort) {
  plan.rounds = 1;
  Start(1);
  Reply(1);
  Commit();
  EXPECT_EQ(Step(event::Aborted{"stopped"}), "done");
}

TEST_F(Script, WeightsMustBeSaneAndNotAllZero) {
  plan.quorum = 1;
  Start(3);
  EXPECT_EQ(Reply(1, TaskResponse{.examples = 0}), "accept a");
  EXPECT_EQ(Reply(2, TaskResponse{.examples = -1}), "");
  EXPECT_THAT(Reply(3, TaskResponse{.examples = kMaxExamples + 1}),
              HasSubstr("discard; round 1 failed"));
  EXPECT_THAT(record.failure, Optional(HasSubstr("num_examples is 0")));
  EXPECT_THAT(record.fit.rejected, ElementsAre(FieldsAre("b", HasSubstr("negative")),
                                               FieldsAre("c", HasSubstr("limit"))));
}

TEST_F(Script, EvaluationIsWeightedAndLeavesOutWhatIsUnusable) {
  plan.evaluate_every = 1;
  Start(5);
  for (const uint64_t id : {1, 2, 3, 4, 5}) Reply(id);
  Commit();
  Reply(1, TaskResponse{10, 4.0, {{"accuracy", 0.5}, {"site", "x"s}, {"only", int64_t{3}}}});
  Reply(2, TaskResponse{30, 2.0, {{"accuracy", 1.0}, {"only", double{NAN}}}});
  Reply(3, TaskResponse{99, NAN, {{"accuracy", 0.0}}});
  Reply(4, TaskResponse{99, std::nullopt, {{"without_loss", 7.0}}});
  Reply(5, NotImplemented{});
  EXPECT_EQ(record.evaluation.loss, 2.5);
  EXPECT_EQ(record.evaluation.metrics,
            (std::map<std::string, double>{{"accuracy", 0.875}, {"only", 3}, {"without_loss", 7}}));
  EXPECT_EQ(record.evaluation.accepted.at("a").metrics.at("site"), Scalar("x"s));
  EXPECT_THAT(record.evaluation.rejected,
              ElementsAre(FieldsAre("c", "the loss is NaN"),
                          FieldsAre("e", "evaluate is not implemented")));
  for (const uint64_t id : {1, 2, 3, 4, 5}) Reply(id);
  EXPECT_EQ(Commit(), "evaluate 1; evaluate 2; evaluate 3; evaluate 4");
}

TEST_F(Script, EvaluatesOnlyEveryNthRound) {
  plan.evaluate_every = 2;
  Start(1);
  Reply(1);
  EXPECT_EQ(Commit(), "round 1 ok; fit 1");
  Reply(1);
  EXPECT_EQ(Commit(), "evaluate 1");
}

TEST_F(Script, AClientCutOffInAnUploadSendsItAgainAndCountsOnce) {
  Start(2);
  Leave(1);
  EXPECT_EQ(Join("a"), "fit 3");
  EXPECT_EQ(Reply(3), "accept a");
  EXPECT_EQ(Reply(3), "");
  Leave(3);
  EXPECT_EQ(Join("a"), "");
  Reply(2);
  Commit();
  EXPECT_THAT(record.fit.rejected, IsEmpty());
  EXPECT_THAT(fleet.clients.at("a"),
              FieldsAre(testing::_, "", 3, 1, 1, 0, 0, testing::_, "", "", true));
}

TEST_F(Script, TheNewerOfTwoClaimsToANameWins) {
  Start(1);
  EXPECT_EQ(Join("a"), "disconnect 1; fit 2");
  EXPECT_THAT(log, testing::Contains(HasSubstr("took the name")));
  EXPECT_EQ(Reply(1), "");
  EXPECT_EQ(Reply(2), "accept a; aggregate");
}

TEST_F(Script, AProvenNameOverridesTheNameInTheProperties) {
  plan.min_clients = 1;
  plan.has_initial_model = true;
  Step(event::Joined{ConnectionId{1}, "peer", "proven"});
  EXPECT_EQ(Reply(1, TaskResponse{.values = {{"name", "claimed"s}, {"cpu_cores", 2.0}}}),
            "table; adopt");
  ASSERT_THAT(fleet.clients, ElementsAre(testing::Key("proven")));
  EXPECT_EQ(fleet.clients.at("proven").properties,
            (ScalarMap{{"cpu_cores", 2.0}, {"name", "proven"s}}));
}

TEST_F(Script, AProvenNameHoldsWhenThePropertiesTaskFails) {
  plan.has_initial_model = true;
  Step(event::Joined{ConnectionId{1}, "peer", "a"});
  Step(event::Joined{ConnectionId{2}, "peer", "b"});
  Reply(1, Error{"it crashed"});
  EXPECT_EQ(Reply(2, NotImplemented{}), "table; adopt");
  EXPECT_THAT(fleet.clients, ElementsAre(testing::Key("a"), testing::Key("b")));
  EXPECT_THAT(log, testing::Contains("no properties from a: it crashed"));
}

TEST_F(Script, AnUnusableNameIsReplaced) {
  plan.min_clients = 3;
  plan.has_initial_model = true;
  for (const std::string& name : {" "s, "unnamed-1"s, std::string(129, 'x')}) Join(name);
  EXPECT_THAT(fleet.clients.at("unnamed-1").note, HasSubstr("empty"));
  EXPECT_THAT(fleet.clients.at("unnamed-2").note, HasSubstr("the server's"));
  EXPECT_THAT(fleet.clients.at("unnamed-3").note, HasSubstr("limit of 128"));
}

TEST_F(Script, ClientsBeyondTheLimitAreTurnedAway) {
  plan.max_clients = 1;
  Start(1);
  EXPECT_EQ(Join("b"), "disconnect 2");
  EXPECT_EQ(Join("a"), "disconnect 1; fit 3");
  EXPECT_EQ(Connect(), "get_properties 4");
  EXPECT_EQ(Connect(), "disconnect 5");
}

TEST_F(Script, AfterAnOutageTheFirstClientBackDoesNotMakeARoundAlone) {
  Start(3);
  for (const uint64_t id : {1, 2, 3}) LoseConnection(id);
  Wait(40s);
  EXPECT_EQ(Join("a"), "");
  EXPECT_EQ(Wait(4s), "");
  EXPECT_EQ(Join("b"), "");
  EXPECT_EQ(Join("c"), "fit 4; fit 5; fit 6");
}

TEST_F(Script, ComingAndGoingHoldsUpARoundOnlyBriefly) {
  plan.quorum = 1;
  Start(3);
  for (const uint64_t id : {1, 2, 3}) Reply(id);
  LoseConnection(2);
  LoseConnection(3);
  EXPECT_EQ(Commit(), "round 1 ok");
  Wait(ReconnectGrace::kTimeout - 1s);
  EXPECT_EQ(Join("b"), "");
  EXPECT_EQ(coordinator->NextWakeUp(), now + 1s);
  EXPECT_EQ(Wait(1s), "fit 1; fit 4");
}

TEST_F(Script, AFullCohortWaitsForNobody) {
  plan.clients_per_round = 1;
  Start(2);
  const uint64_t chosen = tasks.at(1).kind == TaskKind::kFit ? 1 : 2;
  LoseConnection(3 - chosen);
  Reply(chosen);
  EXPECT_THAT(Commit(), HasSubstr("fit"));
}

TEST_F(Script, AResumedRunWaitsForAllThatItHadAndNotJustTheMinimum) {
  Start(2);
  Reply(1);
  Reply(2);
  Commit();
  coordinator.reset();
  plan.min_clients = 1;
  EXPECT_EQ(Join("a"), "");
  EXPECT_EQ(Join("b"), "table; adopt");
}

TEST_F(Script, TheEndWaitsForAsLongAsTheFinalModelIsBeingFetched) {
  plan.rounds = 1;
  Start(1);
  Reply(1);
  Commit();
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(Wait(plan.shutdown_timeout - 1s), "");
    Step(event::StillFetching{});
  }
  EXPECT_EQ(Wait(plan.shutdown_timeout), "done");
  EXPECT_THAT(log.back(), HasSubstr("a has not left"));
}

TEST_F(Script, TheEndWaitsWithinABoundForBusyClients) {
  plan.rounds = 1;
  plan.quorum = 1;
  Start(3);
  Reply(1);
  Wait(60s);
  EXPECT_EQ(Commit(), "round 1 ok; dismiss 1");
  Leave(1);
  EXPECT_EQ(Reply(2), "dismiss 2");
  EXPECT_EQ(Connect(), "dismiss 4");
  EXPECT_EQ(Wait(plan.shutdown_timeout), "dismiss 3; done");
}

TEST_F(Script, AFailedAggregationIsTriedAgain) {
  Start(1);
  Reply(1);
  EXPECT_EQ(Step(event::AggregationFailed{commit, "overflow"}), "round 1 failed; fit 1");
  EXPECT_EQ(Commit(), "");
}

TEST_F(Script, AnExcusedFailureCountsTowardsNoLimit) {
  plan.max_failed_rounds = 1;
  Start(1);
  Reply(1);
  EXPECT_EQ(Step(event::AggregationFailed{commit, "a fault", true}), "round 1 failed; fit 1");
  Reply(1);
  EXPECT_EQ(Step(event::AggregationFailed{commit, "overflow"}), "round 1 failed; dismiss 1");
}

TEST_F(Script, AnAbortStillRecordsAModelThatReachesTheDisk) {
  Start(1);
  Reply(1);
  EXPECT_EQ(Step(event::Aborted{"stopped"}), "");
  EXPECT_EQ(Commit(), "round 1 ok; dismiss 1");
  EXPECT_EQ(Step(event::Aborted{"again"}), "fail");
  EXPECT_THAT(outcome, FailsWith("stopped"));
}

}  // namespace
}  // namespace fedagg
