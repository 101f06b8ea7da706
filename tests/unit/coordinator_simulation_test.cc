// Seeded runs with clients that crash, freeze, lie, rejoin and share names, over a network that
// repeats messages. The checks use only the effects, never the coordinator's own state.

#include <map>
#include <set>

#include <gmock/gmock.h>

#include "core/math/random.h"
#include "core/update/summary.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/round_queries.h"
#include "tests/support/models.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;

// How often each case occurred, so that the test can show that it reached the case.
using CaseCounts = std::map<std::string, size_t>;

class Simulation {
 public:
  Simulation(uint64_t seed, bool is_asynchronous, CaseCounts& counts)
      : random_(seed), counts_(counts) {
    plan_ = {.rounds = 1 + random_.Below(6),
             .min_clients = 1 + random_.Below(5),
             .max_clients = 9,
             .evaluate_every = random_.Below(3),
             .seed = seed,
             .join_timeout = 300s,
             .round_timeout = 60s,
             .rule_minimum = 1 + random_.Below(3),
             .tolerated = random_.Below(3),
             .has_initial_model = Chance(30)};
    if (Chance(50)) plan_.clients_per_round = 3 + random_.Below(3);
    if (Chance(30)) plan_.quorum = 1 + random_.Below(3);
    if (Chance(60)) PlanSelection();
    plan_.selection.by_hook = seed % 8 == 0 && !plan_.clients_per_round;
    for (uint64_t i = 3 + random_.Below(8); i > 0; --i) Connect(40s);
    if (Chance(10)) After(400s, event::Aborted{"stopped"});
    plan_.wait_for_commands = Chance(25);
    if (is_asynchronous) MakeAsynchronous();
    stops_ = plan_.wait_for_commands || Chance(10);
    if (stops_) After(1500s, event::StopRequested{});
    for (uint64_t i = plan_.wait_for_commands ? 12 : 1; i > 0; --i) {
      const auto kind = static_cast<Command::Kind>(random_.Below(Command::kNames.size()));
      After(1000s, event::CommandReceived{CommandId{i}, {kind, 1 + random_.Below(3)}});
    }
  }

  void Run() {
    Coordinator coordinator(plan_, now_);
    for (size_t steps = 0; !finished_; ++steps) {
      ASSERT_LT(steps, 20'000) << "the run does not end";
      const auto wake_up = coordinator.NextWakeUp();
      const RunSnapshot snapshot = coordinator.Snapshot(now_);
      const bool waits_for_host =
          snapshot.gauges.phase == Phase::kIdle || snapshot.gauges.phase == Phase::kSelecting;
      ASSERT_TRUE(wake_up || commit_ || (waits_for_host && !queue_.empty()))
          << "it waits for clients without a deadline";
      ASSERT_THAT(snapshot.waiting_for, testing::Optional(testing::Not(testing::IsEmpty())));
      current_ = event::TimePassed{};
      if (!queue_.empty() && (!wake_up || queue_.begin()->first <= *wake_up)) {
        std::tie(now_, current_) = *queue_.begin();
        queue_.erase(queue_.begin());
        if (Chance(5) && !std::holds_alternative<event::Joined>(current_)) After(90s, current_);
      } else {
        ASSERT_GE(*wake_up, now_);
        now_ = *wake_up;
      }
      Observe();
      for (const Effect& effect : coordinator.Step(now_, current_)) {
        ASSERT_FALSE(finished_) << "an effect after the last";
        std::visit([this](const auto& what) { On(what); }, effect);
      }
    }
  }

 private:
  struct Task {
    TaskId id;
    TaskKind kind;
    size_t attempt;
    uint64_t model_round;
  };
  struct Peer {
    std::optional<Task> task;
    bool dismissed = false;
  };

  bool Chance(uint64_t percent) { return random_.Below(100) < percent; }

  void PlanSelection() {
    SelectionPlan& selection = plan_.selection;
    selection.select = static_cast<Policy>(random_.Below(kPolicyNames.size()));
    selection.refresh_every = random_.Below(3);
    if (Chance(30)) selection.require = *Expression::Parse("cpu_cores > 1");
    if (plan_.clients_per_round && Chance(60)) selection.over_select = 1.5;
    if (plan_.clients_per_round && Chance(50)) selection.fair_share = random_.Uniform(0, 1);
  }

  void MakeAsynchronous() {
    plan_.clients_per_round = std::max<size_t>(3, plan_.quorum.value_or(0));
    plan_.concurrency = 1 + random_.Below(8);
    if (Chance(30)) plan_.max_staleness = 0;
    plan_.wait_for_commands = false;
    plan_.selection = {.require = plan_.selection.require,
                       .refresh_every = plan_.selection.refresh_every};
  }

  // Delivers the event after a random delay.
  void After(Duration max_delay, const Event& event) {
    queue_.emplace(now_ + Duration(random_.Below(max_delay.count())), event);
  }

  void Connect(Duration max_delay) {
    After(max_delay, event::Joined{ConnectionId{++connections_}, "peer"});
  }

  void Observe() {
    answered_.reset();
    if (const auto* joined = std::get_if<event::Joined>(&current_)) {
      peers_[joined->connection];
    } else if (const auto* left = std::get_if<event::Left>(&current_)) {
      peers_.erase(left->connection);
    } else if (const auto* replied = std::get_if<event::Replied>(&current_)) {
      const auto peer = peers_.find(replied->connection);
      if (peer != peers_.end() && peer->second.task && peer->second.task->id == replied->task) {
        answered_ = std::exchange(peer->second.task, std::nullopt);
      }
    } else if (std::holds_alternative<event::CommandReceived>(current_)) {
      ++unanswered_commands_;
    } else if (const auto* done = std::get_if<event::ModelCommitted>(&current_)) {
      if (commit_ == done->task) on_disk_ = committing_round_, commit_.reset();
    } else if (const auto* failed = std::get_if<event::AggregationFailed>(&current_)) {
      if (commit_ == failed->task) commit_.reset();
    }
  }

  void On(const effect::Assign& assign) {
    Peer& peer = peers_.at(assign.connection);
    EXPECT_FALSE(peer.task || peer.dismissed) << "a task for a busy or dismissed client";
    peer.task = {assign.task, assign.kind, attempts_, on_disk_.value_or(0)};
    if (CarriesModel(assign.kind)) {
      const auto round = static_cast<uint64_t>(std::get<int64_t>(assign.config.at("server_round")));
      EXPECT_EQ(on_disk_, assign.kind == TaskKind::kFit ? round - 1 : round);
    }

    if (Chance(2)) return;  // The client is frozen, and never answers.
    if (Chance(6)) {
      After(30s, event::Left{assign.connection, "crashed", Chance(50)});
      return Connect(60s);
    }
    Answer answer = TaskResponse{static_cast<int64_t>(random_.Below(20)) - 1,
                                 1.0,
                                 {{"name", fmt::format("site-{}", random_.Below(25))},
                                  {"cpu_cores", random_.Uniform(0, 8)}}};
    if (assign.kind == TaskKind::kParameters) {
      const SealedModel model = MakeModel({{{DType::kF32, {1}}, {Chance(10) ? 1024.0 : 1.0}}});
      std::get<TaskResponse>(answer).summary =
          std::make_shared<ModelSummary>(ModelSummary::Of(*model));
    }
    if (Chance(8)) answer = Chance(50) ? Answer(Error{"bad"}) : NotImplemented{};
    After(Chance(8) ? 200s : 20s, event::Replied{assign.connection, assign.task, answer});
  }

  void On(const effect::Dismiss& dismiss) {
    for (const ConnectionId connection : dismiss.connections) {
      EXPECT_FALSE(std::exchange(peers_.at(connection).dismissed, true));
      if (Chance(95)) After(1s, event::Left{connection, "done", Chance(10)});
    }
  }

  void On(const effect::Disconnect& disconnect) {
    ++counts_["disconnected"];
    EXPECT_EQ(peers_.erase(disconnect.connection), 1);
  }

  void On(const effect::AcceptUpdate& accept) {
    ASSERT_TRUE(answered_ && answered_->kind == TaskKind::kFit) << "not a fresh answer to a fit";
    EXPECT_EQ(answered_->attempt, attempts_) << "an update from an earlier attempt";
    EXPECT_FALSE(commit_) << "an update after the round closed";
    EXPECT_TRUE(held_.insert(accept.client).second) << "a client counted twice";
    EXPECT_GE(accept.weight, 0);
    answered_.reset();
  }

  void On(const effect::HoldUpdate& hold) {
    ASSERT_TRUE(answered_ && answered_->kind == TaskKind::kFit) << "not a fresh answer to a fit";
    EXPECT_TRUE(waiting_.emplace(hold.client, answered_->model_round).second) << "two are held";
    answered_.reset();
  }

  void On(const effect::AcceptHeldUpdate& accept) {
    EXPECT_FALSE(commit_) << "an update after the round closed";
    EXPECT_TRUE(held_.insert(accept.client).second) << "a client counted twice";
    staleness_[accept.client] = *on_disk_ - waiting_.at(accept.client);
    EXPECT_LE(staleness_[accept.client], plan_.max_staleness.value_or(UINT64_MAX));
    if (staleness_[accept.client] > 0) ++counts_["stale"];
    waiting_.erase(accept.client);
  }

  void On(const effect::DropHeldUpdate& drop) {
    ++counts_["dropped"];
    EXPECT_EQ(waiting_.erase(drop.client), 1);
  }

  static void On(const effect::AdoptPlan&) { ADD_FAILURE() << "these runs have no app"; }

  static void On(const effect::AcceptMaskedStep&) { ADD_FAILURE() << "these runs are not secure"; }
  static void On(const effect::UnmaskSums&) { ADD_FAILURE() << "these runs are not secure"; }
  static void On(const effect::SaveUnmasking&) { ADD_FAILURE() << "these runs are not secure"; }
  static void On(const effect::SaveRelease&) { ADD_FAILURE() << "these runs have no noise"; }

  void On(const effect::HoldParameters& hold) {
    EXPECT_TRUE(answered_ && answered_->kind == TaskKind::kParameters);
    offered_.insert(hold.client);
  }

  void On(const effect::AdoptInitialModel& adopt) {
    EXPECT_FALSE(on_disk_ || commit_);
    const auto& source = adopt.run_state.fleet.initial_parameters_from;
    EXPECT_TRUE(source ? offered_.contains(*source) : offered_.size() <= plan_.tolerated);
    commit_ = adopt.task;
    After(1s, event::ModelCommitted{adopt.task});
  }

  void On(const effect::Aggregate& aggregate) {
    EXPECT_GE(held_.size(), std::max(plan_.rule_minimum, plan_.quorum.value_or(1)));
    EXPECT_EQ(aggregate.run_state.round, *on_disk_ + 1);
    aggregated_ = std::exchange(held_, {});
    commit_ = aggregate.task;
    committing_round_ = aggregate.run_state.round;
    After(5s, Chance(5) ? Event(event::AggregationFailed{aggregate.task, "fault"})
                        : event::ModelCommitted{aggregate.task});
  }

  void On(const effect::DiscardUpdates&) { held_.clear(); }

  void On(const effect::ReplyToCommand& reply) {
    --unanswered_commands_;
    ++counts_[reply.result.ok() ? "obeyed" : "refused"];
    EXPECT_TRUE(!reply.result.ok() || reply.result->round == on_disk_);
  }

  void On(const effect::SaveRound& save) {
    const RoundRecord& record = save.record;
    ++attempts_;
    ++counts_[record.failure ? "failed round" : "good round"];
    counts_["late"] += record.late.size();
    EXPECT_THAT(held_, testing::IsEmpty()) << "updates outlive their attempt";
    EXPECT_EQ(record.round, completed_ + 1);
    EXPECT_EQ(on_disk_, record.failure ? completed_ : ++completed_);
    EXPECT_LE(record.attempt, plan_.max_failed_rounds + extra_attempts_);
    const auto has_no_fit = [](const auto& end) { return end.second == TaskEnd::kUnimplemented; };
    const size_t evaluators = std::ranges::count_if(EndsOf(record, TaskKind::kFit), has_no_fit);
    extra_attempts_ = record.failure ? extra_attempts_ + std::min<size_t>(evaluators, 1) : 0;
    const size_t wanted = plan_.clients_per_round.value_or(plan_.max_clients);
    EXPECT_TRUE(record.selected.size() <= plan_.selection.Invitations(wanted) || plan_.concurrency);
    EXPECT_EQ(record.staleness, std::exchange(staleness_, {}));
    EXPECT_TRUE(record.fit.accepted.size() <= wanted || plan_.selection.fair_share > 0);
    if (record.fit.accepted.size() == wanted && record.selected.size() > wanted)
      ++counts_["outrun"];

    EXPECT_EQ(std::ranges::count(record.timeline, TaskEnd::kOpen, &TaskSpan::end), 0);
    EXPECT_EQ(EndsOf(record, TaskKind::kFit).size(), record.selected.size());

    std::vector<std::string> accounted;
    accounted.reserve(record.selected.size());
    for (const auto& [client, result] : record.fit.accepted) accounted.push_back(client);
    if (!record.failure) {
      EXPECT_THAT(accounted, testing::ElementsAreArray(aggregated_));
      const size_t trainers = record.selected.size() - evaluators;
      // An asynchronous round has no cohort. Its default quorum follows the connected clients.
      const size_t majority = plan_.concurrency ? 1 : std::min(trainers, wanted) / 2 + 1;
      EXPECT_GE(accounted.size(), plan_.quorum.value_or(majority));
    }
    for (const Rejection& rejection : record.fit.rejected) accounted.push_back(rejection.client);
    EXPECT_THAT(accounted, testing::UnorderedElementsAreArray(record.selected));
  }

  void On(const effect::Finish& finish) {
    finished_ = true;
    ++counts_[finish.outcome.ok() ? "good run" : "failed run"];
    EXPECT_TRUE(!finish.outcome.ok() || completed_ == plan_.rounds || stops_);
    EXPECT_EQ(finish.state == RunState::kComplete,
              finish.outcome.ok() && completed_ == plan_.rounds);
    EXPECT_EQ(unanswered_commands_, 0);
    EXPECT_THAT(waiting_, testing::IsEmpty());
    EXPECT_EQ(on_disk_.value_or(0), completed_);
    for (const auto& [id, peer] : peers_) EXPECT_TRUE(peer.dismissed) << "a client was not told";
  }

  // There is no catch-all overload, so a new effect does not compile until it has a check here.

  // The hook selects about half of the clients, and answers late.
  void On(const effect::SelectCohort& request) {
    ++counts_["selected by a hook"];
    event::CohortSelected selected{request.task};
    for (const NamedClient& client : request.clients) {
      if (Chance(60)) selected.names.insert(client.name);
    }
    After(20s, selected);
  }

  void On(const effect::EvaluateModel&) { ADD_FAILURE() << "no plan has a server evaluation"; }

  void On(const effect::SaveEvaluation& save) {
    EXPECT_GT(unanswered_commands_, 0) << "an evaluation without a command";
    EXPECT_EQ(on_disk_, save.record.round);
  }

  void On(const effect::KeepModel& keep) {
    EXPECT_GT(unanswered_commands_, 0) << "a model is kept without a command";
    EXPECT_EQ(on_disk_, keep.round);
  }

  void On(const effect::ShowFleet& show) {
    EXPECT_GE(show.strongest_first.size(), plan_.min_clients);
    EXPECT_EQ(show.strongest_first.size(), peers_.size());
  }

  void On(const effect::SaveFleet& save) {
    for (const auto& [name, client] : save.record.clients) {
      EXPECT_EQ(client.accepted + client.rejected, client.selected) << name;
    }
  }

  void On(const effect::LogLine& say) { EXPECT_THAT(say.text, testing::Not(testing::IsEmpty())); }

  Random random_;
  CaseCounts& counts_;
  RunPlan plan_;
  TimePoint now_;
  std::multimap<TimePoint, Event> queue_;
  Event current_;
  uint64_t connections_ = 0;

  std::map<ConnectionId, Peer> peers_;
  std::optional<Task> answered_;  // The task that the current event answers, unless it is a repeat.
  std::set<std::string> offered_;
  std::set<std::string> held_;
  std::set<std::string> aggregated_;
  std::map<std::string, uint64_t> waiting_;  // For each held update, the round of its model.
  std::map<std::string, uint64_t> staleness_;
  std::optional<TaskId> commit_;
  uint64_t committing_round_ = 0;
  std::optional<uint64_t> on_disk_;
  size_t attempts_ = 0;
  size_t extra_attempts_ = 0;  // Failed attempts at this round that found a client with no fit.
  uint64_t completed_ = 0;
  int unanswered_commands_ = 0;
  bool stops_ = false;
  bool finished_ = false;
};

TEST(CoordinatorSimulation, InvariantsHoldOverThousandsOfSeeds) {
  CaseCounts counts;
  for (uint64_t seed = 0; seed < 5000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed, false, counts).Run();
  }
  for (const char* name : {"good run", "failed run", "good round", "failed round", "late",
                           "disconnected", "outrun", "obeyed", "refused", "selected by a hook"}) {
    EXPECT_GT(counts[name], 200) << name;
  }
}

TEST(CoordinatorSimulation, InvariantsHoldInAsynchronousRounds) {
  CaseCounts counts;
  for (uint64_t seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed, true, counts).Run();
  }
  for (const char* name :
       {"good run", "failed run", "good round", "failed round", "late", "stale", "dropped"}) {
    EXPECT_GT(counts[name], 200) << name;
  }
}

}  // namespace
}  // namespace fedagg
