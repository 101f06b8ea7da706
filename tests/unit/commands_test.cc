// Scripted runs that test commands and snapshots.

#include "tests/support/matchers.h"
#include "tests/support/script.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

class Commands : public Script {
 protected:
  std::string SendCommand(Command::Kind kind, std::optional<uint64_t> rounds = {}) {
    return Step(event::CommandReceived{CommandId{1}, {kind, rounds}});
  }
  std::string Stop() { return Step(event::StopRequested{}); }
  std::string Round() { return Reply(1), Reply(2), Commit(); }
  RunSnapshot Snapshot() const { return coordinator->Snapshot(now); }

  // Runs until the coordinator is idle, with a model and the clients a and b.
  void Ready() {
    plan.wait_for_commands = plan.has_initial_model = true;
    Join("a");
    ASSERT_EQ(Join("b"), "");
    ASSERT_EQ(SendCommand(Command::kStart), "table; adopt");
    ASSERT_EQ(Commit(), "obeyed at 0");
  }
};

TEST_F(Commands, EachStepWaitsForItsCommandAndIsAnsweredAfterItsRecord) {
  plan.rounds = 3;
  Ready();
  EXPECT_EQ(coordinator->NextWakeUp(), std::nullopt);
  EXPECT_EQ(SendCommand(Command::kTrain, 1), "fit 1; fit 2");
  EXPECT_EQ(SendCommand(Command::kSave), "refused: the server is busy with 'train'");
  EXPECT_EQ(Round(), "round 1 ok; obeyed at 1");
  EXPECT_EQ(SendCommand(Command::kSave), "keep 1; obeyed at 1");
  SendCommand(Command::kTrain, 100);
  EXPECT_EQ(Round(), "round 2 ok; fit 1; fit 2");
  EXPECT_EQ(Round(), "round 3 ok; obeyed at 3");
  EXPECT_EQ(SendCommand(Command::kTrain), "obeyed at 3");
  EXPECT_EQ(Stop(), "dismiss 1; dismiss 2");
  EXPECT_EQ(SendCommand(Command::kEval), "refused: the run is ending");
  EXPECT_EQ(Snapshot().state, RunState::kComplete);
}

TEST_F(Commands, AStepStartsTheRunIfNeedBeAndHearsIfThatFails) {
  plan.wait_for_commands = true;
  Join("a");
  EXPECT_EQ(Wait(2 * plan.join_timeout), "");
  EXPECT_EQ(SendCommand(Command::kSync), "");
  EXPECT_THAT(Wait(plan.join_timeout), testing::StartsWith("refused: only 1 of 2 clients joined"));
}

TEST_F(Commands, StartWaitsForClientsAgainButKeepsTheModel) {
  Ready();
  Leave(2);
  EXPECT_EQ(SendCommand(Command::kStart), "");
  EXPECT_EQ(Join("b"), "table; obeyed at 0");
}

TEST_F(Commands, SyncWaitsForAStragglerAndNamesWhoMissedIt) {
  plan.quorum = 1;
  Ready();
  SendCommand(Command::kTrain, 1);
  Reply(1), Wait(60s), Commit();
  EXPECT_EQ(SendCommand(Command::kSync), "sync 1");
  EXPECT_EQ(Reply(1, NotImplemented{}), "");
  EXPECT_EQ(Snapshot().waiting_for, "b to finish an earlier task");
  EXPECT_EQ(Wait(60s), "refused: 1 of 2 clients did not take the model; b: still busy after 1m");
  SendCommand(Command::kSync), Reply(1);
  EXPECT_EQ(Reply(2), "sync 2");
  EXPECT_EQ(Reply(2), "obeyed at 1");
  SendCommand(Command::kSync), Reply(1);
  EXPECT_THAT(Leave(2), HasSubstr("b: disconnected"));
}

TEST_F(Commands, EvalWeighsAllClientsAndFailsWithoutAFigure) {
  Ready();
  EXPECT_EQ(SendCommand(Command::kEval), "evaluate 1; evaluate 2");
  Reply(1, TaskResponse{.examples = 10, .loss = 2});
  EXPECT_EQ(Reply(2, TaskResponse{.examples = 30, .loss = 6}), "save evaluation; obeyed at 0");
  EXPECT_EQ(evaluation_record.results.loss, 5);
  SendCommand(Command::kEval), Reply(1, NotImplemented{});
  EXPECT_THAT(Reply(2, NotImplemented{}), HasSubstr("refused: no client gave a usable evaluation"));
  EXPECT_THAT(SendCommand(Command::kEval),
              HasSubstr("refused: no client that evaluates is connected"));
}

TEST_F(Commands, StopLetsAnOrdinaryRunFinishItsRound) {
  Start(2);
  EXPECT_THAT(SendCommand(Command::kTrain), HasSubstr("without --wait-for-commands"));
  EXPECT_EQ(Stop(), "");
  EXPECT_EQ(Round(), "round 1 ok; dismiss 1; dismiss 2");
  Leave(1);
  EXPECT_EQ(Leave(2), "done");
  EXPECT_EQ(Snapshot().state, RunState::kStopped);
}

TEST_F(Commands, StopAbandonsARoundThatOutlastsTheShutdownTimeout) {
  Ready();
  SendCommand(Command::kTrain), Reply(1), Stop();
  EXPECT_EQ(Wait(29s), "");
  EXPECT_EQ(coordinator->NextWakeUp(), now + 1s);
  EXPECT_EQ(Wait(1s), "discard; round 1 failed; refused: the run was stopped first; dismiss 1");
  EXPECT_EQ(record.timeline.at(1).end, TaskEnd::kStopped);
  Leave(1);
  EXPECT_EQ(Wait(30s), "dismiss 2; done");
}

TEST_F(Commands, AStopThatCutsAnEvaluationShortStillCountsItsModel) {
  plan.evaluate_every = 1;
  plan.monitored.patience = 3;
  Ready();
  SendCommand(Command::kTrain), Round(), Stop();
  EXPECT_TRUE(Snapshot().gauges.ending);
  EXPECT_EQ(SendCommand(Command::kSave), "refused: the run is ending");
  Wait(30s);
  EXPECT_EQ(Snapshot().gauges.round, 1);
}

TEST_F(Commands, AResumedRunThatIsStoppedInItsLastEvaluationIsNotComplete) {
  plan.rounds = plan.evaluate_every = 1;
  plan.monitored.patience = 3;
  Start(1);
  Reply(1);
  coordinator.reset();
  Join("a");
  EXPECT_EQ(Commit(), "evaluate 2");
  Stop();
  EXPECT_EQ(Wait(plan.shutdown_timeout), "");
  EXPECT_EQ(Snapshot().state, RunState::kStopped);
}

TEST_F(Commands, AResumedRunSavesWithoutClientsButTrainsOnlyWithThem) {
  plan.wait_for_commands = true;
  stored = CoordinatorState{.round = 1};
  EXPECT_EQ(SendCommand(Command::kSave), "adopt");
  EXPECT_EQ(Commit(), "keep 1; obeyed at 1");
  Join("a");
  EXPECT_EQ(SendCommand(Command::kTrain), "");
  EXPECT_EQ(Join("b"), "table; fit 1; fit 2");
}

TEST_F(Commands, AnAnswerThatComesBetweenCommandsIsLateInTheNextRecord) {
  plan.quorum = 1;
  Ready();
  SendCommand(Command::kTrain, 1), Reply(1), Wait(60s), Commit();
  Reply(2);
  SendCommand(Command::kTrain), Round();
  EXPECT_THAT(record.late, ElementsAre("b"));
}

TEST_F(Commands, TheTimelineHasEachTaskAndHowItEnded) {
  using enum TaskEnd;
  plan.evaluate_every = 1;
  plan.quorum = 1;
  Start(4);
  now += 5s;
  Step(event::Replied{ConnectionId{1}, tasks.at(1).task, TaskResponse{.examples = 1}, 2s});
  Reply(2, Error{"it failed", ErrorCode::kTaskFailed});
  Leave(3);
  now += 1s;
  const RunSnapshot snapshot = Snapshot();
  EXPECT_EQ(snapshot.waiting_for, "fit from d");
  EXPECT_EQ(snapshot.seconds_left, 54);
  EXPECT_THAT(snapshot.gauges.clients, ElementsAre(0, 2, 1, 0, 1));
  EXPECT_THAT(snapshot.open_attempt->timeline.back(),
              FieldsAre("d", TaskKind::kFit, 0, 6, 0, kOpen));
  Wait(54s), Commit(), Reply(1);
  Reply(2, TaskResponse{.loss = NAN});
  EXPECT_THAT(record.timeline,
              ElementsAre(FieldsAre("a", TaskKind::kFit, 0, 3, 2, kAccepted),
                          FieldsAre("b", TaskKind::kFit, 0, 5, 0, kFailed),
                          FieldsAre("c", TaskKind::kFit, 0, 5, 0, kDisconnected),
                          FieldsAre("d", TaskKind::kFit, 0, 60, 0, kTimeout),
                          FieldsAre("a", TaskKind::kEvaluate, 60, 0, 0, kAccepted),
                          FieldsAre("b", TaskKind::kEvaluate, 60, 0, 0, kInvalid)));
}

}  // namespace
}  // namespace fedagg
