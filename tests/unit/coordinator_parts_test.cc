// Tests each part of the coordinator without a Coordinator.

#include "server/coordinator/active_command.h"
#include "server/coordinator/admission.h"
#include "server/coordinator/model_evaluation.h"
#include "server/coordinator/rounds/sync_round.h"
#include "server/coordinator/shutdown_stage.h"
#include "server/coordinator/startup_stage.h"
#include "server/coordinator/tasks.h"
#include "server/coordinator/termination.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::Optional;
using testing::SizeIs;

class CoordinatorPart : public testing::Test {
 protected:
  // Adds a free client that has reported its name.
  Connection& Add(const std::string& name) {
    Connection& connection = clients.Add(ConnectionId{++last_connection}, "peer");
    clients.Rename(connection, name);
    connection.introduced = true;
    return connection;
  }

  // Answers the client's open task, and returns what `part` returns for the answer.
  auto Reply(auto& part, Connection& connection,
             const Answer& answer = TaskResponse{.examples = 10, .loss = 1}) {
    const auto task = CloseTask(step, connection, {connection.id, connection.task->id, answer});
    return part.OnAnswer(connection, *task, answer);
  }

  void Wait(Duration time) { step.set_now(step.now() + time); }

  // Returns the effects of this type since the last call, and drops all other effects.
  template <typename T>
  std::vector<T> Take() {
    std::vector<T> found;
    for (const Effect& effect : step.TakeEffects()) {
      if (const auto* match = std::get_if<T>(&effect)) found.push_back(*match);
    }
    return found;
  }

  RunPlan plan{.rounds = 2, .evaluate_every = 0, .round_timeout = 60s};
  StepContext step{TimePoint()};
  ClientRegistry clients;
  std::unique_ptr<Membership> membership = Membership::Make(plan, clients, std::nullopt);
  uint64_t last_connection = 0;
};

using ClientRegistryTest = CoordinatorPart;

TEST_F(ClientRegistryTest, CountsEachIntroducedClientOnce) {
  Add("free");
  SendTask(step, Add("busy"), TaskKind::kFit);
  Add("unmet").profile.unmet = "too slow";
  clients.ChangeHistory(Add("evaluator").name).trains = false;
  clients.Add(ConnectionId{99}, "peer");
  EXPECT_THAT(clients.Count(), FieldsAre(4, 1, 1, 2, 1));
  EXPECT_THAT(clients.EvaluateOnlyClients(), ElementsAre("evaluator"));
}

TEST_F(ClientRegistryTest, RetiresAbsentClientsInBatchesAndRestoresOneThatReturns) {
  clients.Remove(Add("kept"));
  for (size_t i = 1; i < ClientRegistry::kMaxAbsent; ++i) clients.Remove(Add(std::to_string(i)));
  EXPECT_THAT(clients.TakeJournalBatch({"kept"}, 0), IsEmpty());
  clients.Remove(Add("last"));
  EXPECT_THAT(clients.TakeJournalBatch({"kept"}, 0), SizeIs(ClientRegistry::kMaxAbsent));
  EXPECT_THAT(clients.record().clients, ElementsAre(Key("kept")));
  EXPECT_THAT(clients.WholeRecord().clients, SizeIs(ClientRegistry::kMaxAbsent + 1));
  EXPECT_EQ(clients.ChangeHistory(Add("last").name).joins, 2);
}

TEST_F(ClientRegistryTest, ALargeFleetIsSavedOnceAndThenOnlyWhereItChanges) {
  constexpr size_t kClients = ClientRegistry::kMaxUnsaved + 1;
  for (size_t i = 0; i < kClients; ++i) Add(std::to_string(i));
  EXPECT_THAT(clients.TakeJournalBatch({}, kClients), IsEmpty());
  EXPECT_THAT(clients.TakeJournalBatch({}, 10), SizeIs(kClients));
  ++clients.ChangeHistory("7").selected;
  EXPECT_THAT(clients.UnsavedRecord().clients, ElementsAre(Key("7")));
  EXPECT_THAT(clients.TakeJournalBatch({}, 10), IsEmpty());
  EXPECT_TRUE(std::ranges::is_sorted(clients.Candidates(), {}, &Candidate::name));
}

using PhaseTimerTest = CoordinatorPart;

TEST_F(PhaseTimerTest, ClientsThatComeAndGoDoNotExtendTheWaitForReconnects) {
  PhaseTimer timer(step, Phase::kForming, 60s);
  ReconnectGrace reconnects(2, step.now());
  EXPECT_FALSE(timer.ShouldEnd(true, reconnects));
  Wait(ReconnectGrace::kTimeout - 1s);
  reconnects.OnJoined(step.now());
  EXPECT_FALSE(timer.ShouldEnd(true, reconnects));
  EXPECT_EQ(timer.EndOfWait(), step.now() + 1s);
  Wait(1s);
  EXPECT_TRUE(timer.ShouldEnd(true, reconnects));
  EXPECT_EQ(reconnects.missing(), 0);
}

TEST_F(PhaseTimerTest, RemindersComeAtGrowingIntervalsUpToAMinute) {
  PhaseTimer timer(step, Phase::kGathering, 1h);
  std::vector<int> seconds;
  for (int second = 1; second <= 200; ++second) {
    Wait(1s);
    if (timer.TakeReminder()) seconds.push_back(second);
  }
  EXPECT_THAT(seconds, ElementsAre(5, 10, 20, 40, 80, 140, 200));
}

class TaskGroupTest : public CoordinatorPart {
 protected:
  TaskGroup group{plan, step, clients, {TaskKind::kEvaluate, 3, step.now()}};
};

TEST_F(TaskGroupTest, EveryTaskEndsAsAResultOrARejection) {
  for (const char* name : {"good", "bad", "gone", "slow"}) group.Send(Add(name));
  EXPECT_EQ(Take<effect::Assign>().at(0).config, (ScalarMap{{"server_round", int64_t{3}}}));
  Wait(2s);
  Reply(group, *clients.Find("good"));
  Reply(group, *clients.Find("bad"), TaskResponse{.loss = NAN});
  group.OnLeft(*clients.Find("gone"), "killed");
  EXPECT_FALSE(group.Advance(false));
  EXPECT_TRUE(group.Advance(true));
  EXPECT_THAT(group.results().accepted, ElementsAre(Key("good")));
  EXPECT_THAT(group.results().rejected, ElementsAre(FieldsAre("bad", "the loss is NaN"),
                                                    FieldsAre("gone", "disconnected: killed"),
                                                    FieldsAre("slow", "no answer within 1m")));
  EXPECT_THAT(group.collected().timeline.back(),
              FieldsAre("slow", TaskKind::kEvaluate, 0, 2, 0, TaskEnd::kTimeout));
}

TEST_F(TaskGroupTest, AQueuedTaskIsSentWhenItsClientIsFree) {
  Connection& busy = Add("busy");
  SendTask(step, busy, TaskKind::kFit);
  group.SendWhenFree(busy);
  EXPECT_FALSE(group.Advance(false));
  EXPECT_THAT(group.awaited(), IsEmpty());
  busy.task.reset();
  EXPECT_FALSE(group.Advance(false));
  EXPECT_THAT(group.awaited(), ElementsAre(busy.id));
}

TEST_F(TaskGroupTest, StoppingBlamesNoClient) {
  group.Send(Add("a"));
  group.Stop("stopped");
  EXPECT_THAT(group.results().rejected, ElementsAre(FieldsAre("a", "stopped")));
  EXPECT_THAT(Take<effect::LogLine>(), IsEmpty());
}

using ModelEvaluationTest = CoordinatorPart;

TEST_F(ModelEvaluationTest, WaitsForTheServerAsWellAsTheClients) {
  plan.evaluator = Evaluator::kCommand;
  ModelEvaluation evaluation(plan, step, clients, {TaskKind::kEvaluate, 1, step.now()});
  const TaskId task = Take<effect::EvaluateModel>().at(0).task;
  Connection& client = Add("a");
  evaluation.AskIfFree(client);
  EXPECT_TRUE(Reply(evaluation, client, NotImplemented{}));
  EXPECT_FALSE(client.evaluates);
  evaluation.OnModelEvaluated({step.NewTaskId(), {}});
  EXPECT_FALSE(evaluation.Advance(false));
  EXPECT_EQ(evaluation.WaitingFor(), "the --evaluate-command");
  evaluation.OnModelEvaluated({task, {{{"f1", 0.5}}}});
  EXPECT_TRUE(evaluation.Advance(false));
  EXPECT_THAT(evaluation.server()->metrics, ElementsAre(Key("f1")));
}

TEST_F(ModelEvaluationTest, ASyncReachesEvenAClientThatCannotEvaluate) {
  plan.evaluator = Evaluator::kCommand;
  ModelEvaluation sync(plan, step, clients, {TaskKind::kSync, 1, step.now()});
  Connection& client = Add("a");
  client.evaluates = false;
  sync.AskIfFree(client);
  EXPECT_TRUE(Reply(sync, client, NotImplemented{}));
  EXPECT_TRUE(sync.Advance(false));
  EXPECT_THAT(sync.collected().results.accepted, ElementsAre(Key("a")));
}

using MembershipTest = CoordinatorPart;

TEST_F(MembershipTest, AnOpenMembershipDrawsFromTheFreeClients) {
  Add("a");
  SendTask(step, Add("b"), TaskKind::kFit);
  EXPECT_THAT(membership->CheckCohort({1, 1, 0}, clients.Count()), Optional("the quorum is 2"s));
  Add("c");
  EXPECT_EQ(membership->CheckCohort({1, 1, 0}, clients.Count()), std::nullopt);
  EXPECT_THAT(membership->DrawCohort({1, 1, 0}).chosen, ElementsAre(Key("a"), Key("c")));
}

TEST_F(MembershipTest, AFixedMembershipKeepsToItsFirstClients) {
  plan.deterministic = true;
  membership = Membership::Make(plan, clients, std::nullopt);
  Add("a");
  EXPECT_THAT(membership->OnSurveyed(), FailsWith("only 1 of 2 clients"));
  Add("b");
  ASSERT_THAT(membership->OnSurveyed(), IsOk());
  EXPECT_THAT(membership->members(), ElementsAre("a", "b"));
  EXPECT_EQ(membership->WhyNotAdmitted("a"s), std::nullopt);
  EXPECT_THAT(membership->WhyNotAdmitted("c"s), Optional(HasSubstr("c is not among them")));
  EXPECT_THAT(membership->WhyNotAdmitted(std::nullopt), Optional(HasSubstr("to have a name")));
  clients.Remove(*clients.Find("b"));
  EXPECT_THAT(membership->CheckCohort({1, 1, 0}, clients.Count()),
              Optional("--deterministic needs b"s));
}

TEST_F(MembershipTest, AFixedMembershipDrawsTheSameCohortInEveryAttempt) {
  plan.deterministic = true;
  plan.clients_per_round = 1;
  for (const char* name : {"a", "b", "c", "d"}) Add(name);
  membership = Membership::Make(plan, clients, std::set{"a"s, "b"s, "c"s, "d"s});
  const std::string first = membership->DrawCohort({1, 1, 0}).chosen.begin()->first;
  for (uint64_t attempt = 2; attempt < 10; ++attempt) {
    EXPECT_THAT(membership->DrawCohort({1, attempt, 0}).chosen, ElementsAre(Key(first)));
  }
}

class AdmissionTest : public CoordinatorPart, public ClientListener {
 protected:
  void Join(const std::string& name) {
    Connection* connection = admission.OnJoined({ConnectionId{++last_connection}, "peer"});
    admission.OnProperties(*connection, TaskResponse{.values = {{"name", name}}}, 1, *this);
  }

  void OnIntroduced(Connection& connection) override { calls.push_back("+" + connection.name); }
  void OnLeft(const Connection& connection, const std::string&) override {
    calls.push_back("-" + connection.name);
  }

  Admission admission{plan, step, clients, *membership};
  std::vector<std::string> calls;
};

TEST_F(AdmissionTest, AFullServerAdmitsOnlyAConnectionThatReplacesAnother) {
  plan.max_clients = 1;
  for (const char* name : {"a", "b", "a"}) Join(name);
  EXPECT_THAT(calls, ElementsAre("+a", "-unnamed-2", "-a", "+a"));
  EXPECT_THAT(Take<effect::Disconnect>(),
              ElementsAre(FieldsAre(ConnectionId{2}, HasSubstr("--max-clients")),
                          FieldsAre(ConnectionId{1}, HasSubstr("took the name"))));
  EXPECT_EQ(clients.Find("a")->id, ConnectionId{3});
}

class RunPart : public CoordinatorPart {
 protected:
  RunProgress progress{plan, step, clients, *membership, std::nullopt};
};

using RunProgressTest = RunPart;

TEST_F(RunProgressTest, CountsFailedAttemptsUntilTheRoundSucceeds) {
  RoundRecord failed = progress.BeginAttempt();
  failed.failure = "too few";
  progress.EndAttempt(failed, false);
  EXPECT_EQ(progress.StateToSave().failed_attempts, 1);
  progress.OnLateAnswer("slow");
  const RoundRecord retry = progress.BeginAttempt();
  EXPECT_EQ(retry.round, 1);
  EXPECT_EQ(retry.attempt, 2);
  EXPECT_THAT(retry.late, ElementsAre("slow"));
  progress.EndAttempt(retry, false);
  EXPECT_EQ(progress.round(), 1);
  EXPECT_EQ(progress.StateToSave().failed_attempts, 0);
}

TEST_F(RunProgressTest, FailuresBeforeARestartCountTowardsNoLimit) {
  EXPECT_FALSE(progress.MayRetryAfter(3));
  const RunProgress resumed(plan, step, clients, *membership,
                            CoordinatorState{.failed_attempts = 3});
  EXPECT_TRUE(resumed.MayRetryAfter(5));
  EXPECT_FALSE(resumed.MayRetryAfter(6));
}

using StartupTest = RunPart;

TEST_F(StartupTest, GathersFetchesAndAdopts) {
  StartupStage startup(plan, step, clients, *membership, progress);
  Connection& first = Add("a");
  startup.Advance();
  EXPECT_EQ(startup.WaitingFor(), "clients: 1 of 2 connected");
  Add("b");
  startup.Advance();
  EXPECT_EQ(startup.WaitingFor(), "get_parameters from a");
  EXPECT_TRUE(Reply(startup, first));
  startup.Advance();
  const auto adopt = Take<effect::AdoptInitialModel>().at(0);
  EXPECT_EQ(adopt.run_state.fleet.initial_parameters_from, "a");
  startup.Interrupt("stopped", false);
  EXPECT_FALSE(startup.end());
  startup.OnModelCommitted({adopt.task});
  EXPECT_FALSE(startup.end().value().ends_run);
  EXPECT_TRUE(progress.has_model());
}

class SyncRoundTest : public RunPart {
 protected:
  SyncRound round{{plan, step, clients, *membership, progress}};
};

TEST_F(SyncRoundTest, TrainsAggregatesEvaluatesAndSavesItsRecord) {
  plan.evaluate_every = 1;
  Connection& client = Add("a");
  round.Begin();
  round.Advance();
  EXPECT_EQ(round.phase(), Phase::kFitting);
  EXPECT_TRUE(Reply(round, client));
  round.Advance();
  round.OnModelCommitted({Take<effect::Aggregate>().at(0).task});
  EXPECT_EQ(round.WaitingFor(), "evaluate from a");
  EXPECT_EQ(progress.model_round(), 1);
  EXPECT_EQ(progress.round(), 0);
  EXPECT_TRUE(Reply(round, client));
  round.Advance();
  EXPECT_FALSE(round.end().value().ends_run);
  const RoundRecord record = Take<effect::SaveRound>().at(0).record;
  EXPECT_EQ(record.evaluation.loss, 1);
  EXPECT_THAT(record.timeline, SizeIs(2));
  EXPECT_EQ(progress.round(), 1);
}

TEST_F(SyncRoundTest, TheLastAllowedFailureEndsTheRun) {
  plan.max_failed_rounds = 1;
  Connection& client = Add("a");
  round.Begin();
  round.Advance();
  Reply(round, client, Error{"NaN"});
  round.Advance();
  EXPECT_THAT(round.end(), Optional(FieldsAre(true, FailsWith("(a: NaN)"))));
  EXPECT_THAT(Take<effect::DiscardUpdates>(), SizeIs(1));
}

using CommandQueueTest = RunPart;

TEST_F(CommandQueueTest, RepliesToEachCommandOnce) {
  plan.wait_for_commands = true;
  ActiveCommand commands(plan, step, clients, progress);
  EXPECT_TRUE(commands.Open({CommandId{1}, {Command::kTrain, 1}}, false));
  EXPECT_FALSE(commands.Open({CommandId{2}, {Command::kSave}}, false));
  commands.ReplyIfDone();
  EXPECT_EQ(commands.current(), Command::kTrain);
  progress.EndAttempt(progress.BeginAttempt(), false);
  commands.ReplyIfDone();
  EXPECT_TRUE(commands.Open({CommandId{3}, {Command::kEval}}, false));
  commands.OnRunEnded({});
  commands.OnRunEnded({});
  EXPECT_THAT(Take<effect::ReplyToCommand>(),
              ElementsAre(FieldsAre(CommandId{2}, FailsWith("busy with 'train'")),
                          FieldsAre(CommandId{1}, IsOk()),
                          FieldsAre(CommandId{3}, FailsWith("stopped first"))));
}

using ShutdownTest = CoordinatorPart;

TEST_F(ShutdownTest, DismissesABusyClientOnlyAfterItAnswers) {
  Add("free");
  Connection& busy = Add("busy");
  SendTask(step, busy, TaskKind::kFit);
  ShutdownStage shutdown(plan, step, clients, {{}, RunState::kComplete, false});
  EXPECT_EQ(Take<effect::Dismiss>().at(0).connections.size(), 1);
  Reply(shutdown, busy);
  EXPECT_EQ(Take<effect::Dismiss>().at(0).connections, std::vector{busy.id});
  shutdown.Advance();
  EXPECT_EQ(shutdown.phase(), Phase::kDraining);
  Wait(plan.shutdown_timeout);
  shutdown.Advance();
  EXPECT_FALSE(Take<effect::Finish>().at(0).all_left);
}

TEST(Termination, KeepsTheFirstError) {
  Termination termination;
  EXPECT_EQ(termination.FinalState(true), RunState::kComplete);
  termination.SetError({"interrupted"}, RunState::kStopped);
  termination.SetError({"the disk is full"});
  EXPECT_THAT(termination.outcome(), FailsWith("interrupted"));
  EXPECT_EQ(termination.FinalState(true), RunState::kStopped);
}

}  // namespace
}  // namespace fedagg
