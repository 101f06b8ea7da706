// Transcripts of asynchronous rounds.

#include <cmath>

#include <gmock/gmock.h>

#include "tests/support/script.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::StartsWith;

// Three clients train at once, and two updates make a round.
class Asynchronous : public Script {
 protected:
  Asynchronous() {
    plan.rounds = 9;
    plan.concurrency = 3;
    plan.clients_per_round = 2;
    plan.weight_cap = 1e9;
  }

  void RoundOfAAndB() {
    Reply(1);
    Reply(2);
    Commit();
  }
};

TEST_F(Asynchronous, ARoundClosesWithoutTheSlowClientWhoseUpdateCountsLater) {
  Start(3);
  EXPECT_EQ(Reply(1), "hold a; accept a");  // It has its place, so it gets no other fit yet.
  EXPECT_EQ(Reply(2), "hold b; accept b; aggregate");
  EXPECT_EQ(step_scale, 1);
  EXPECT_THAT(Commit(), StartsWith("round 1 ok; fit "));
  RoundOfAAndB();
  RoundOfAAndB();

  EXPECT_EQ(Reply(3, TaskResponse{.examples = 30}), "hold c; accept c");
  Reply(1);
  EXPECT_EQ(weights["c"], 15);
  EXPECT_EQ(step_scale, (15.0 + 10) / (30 + 10));
  Commit();
  EXPECT_THAT(record.staleness, ElementsAre(Pair("a", 0), Pair("c", 3)));
  EXPECT_EQ(record.fit.accepted.at("c").share, 0.6);
  EXPECT_THAT(record.selected, ElementsAre("a", "c"));
}

TEST_F(Asynchronous, ARobustRuleGetsWholeWeightsAndItsResultIsScaled) {
  plan.weight_cap.reset();
  Start(3);
  for (int round = 1; round <= 3; ++round) RoundOfAAndB();
  Reply(3, TaskResponse{.examples = 30});
  Reply(1);
  EXPECT_EQ(weights["c"], 30);
  EXPECT_EQ(step_scale, 0.75);
}

TEST_F(Asynchronous, AnUpdateThatComesDuringACommitWaitsForTheNextRound) {
  Start(3);
  Reply(1);
  Reply(2);
  EXPECT_EQ(Reply(3), "hold c");
  EXPECT_THAT(Commit(), StartsWith("round 1 ok; accept c; fit "));
  EXPECT_EQ(std::get<int64_t>(tasks.at(1).config.at("server_round")), 2);
}

TEST_F(Asynchronous, ClientsTrainWhileASlowOneEvaluates) {
  plan.evaluate_every = 1;
  Start(3);
  Reply(1);
  Reply(3);
  EXPECT_EQ(Commit(), "evaluate 1; evaluate 3");
  EXPECT_EQ(Reply(1), "fit 1");
  EXPECT_EQ(Reply(1), "hold a");
  EXPECT_EQ(Reply(2), "hold b");
  EXPECT_EQ(Reply(3), "round 1 ok; accept a; accept b; aggregate");
}

TEST_F(Asynchronous, AnUpdateOverTheLimitIsDroppedAndItsClientTrainsAgain) {
  plan.max_staleness = 1;
  Start(3);
  RoundOfAAndB();
  RoundOfAAndB();
  EXPECT_EQ(Reply(3), "hold c; drop c; fit 3");
  RoundOfAAndB();
  EXPECT_THAT(record.fit.rejected.at(0).reason, HasSubstr("2 rounds old"));
}

TEST_F(Asynchronous, AClientCannotTakeASecondPlaceByJoiningAgain) {
  Start(3);
  Reply(1);
  Leave(1);
  EXPECT_EQ(Join("a"), "");
}

TEST_F(Asynchronous, AFitThatIsOverdueLosesItsPlace) {
  plan.concurrency = 2;
  Start(2);
  Join("c");
  Wait(30s);
  EXPECT_EQ(Reply(1), "hold a; accept a; fit 3");
  Join("d");
  EXPECT_EQ(Wait(30s), "fit 4");
  EXPECT_EQ(Reply(2), "");
}

TEST_F(Asynchronous, AFleetThatHasShrunkNeedsOnlyItsQuorum) {
  plan.clients_per_round = 3;
  Start(3);
  Leave(3);
  Reply(1);
  EXPECT_EQ(Reply(2), "hold b; accept b; aggregate");
  Commit();
  Leave(2);
  EXPECT_EQ(Reply(1), "hold a; accept a");
  EXPECT_THAT(Wait(60s), StartsWith("discard; round 2 failed"));
}

TEST_F(Asynchronous, ClientsThatAlwaysFailEndTheRun) {
  Start(2);
  for (int attempt = 1; attempt <= 3; ++attempt) {
    EXPECT_EQ(Reply(1, Error{"broken"}), "");
    EXPECT_THAT(Reply(2, Error{"broken"}), StartsWith("discard; round 1 failed"));
  }
  Leave(1);
  EXPECT_EQ(Leave(2), "fail");
}

TEST_F(Asynchronous, TheEndDoesNotWaitForFitsThatNoRoundWillUse) {
  plan.rounds = 1;
  Start(3);
  Reply(1);
  Reply(2);
  EXPECT_EQ(Commit(), "round 1 ok; dismiss 1; dismiss 2; dismiss 3");
}

// By Little's law, the mean staleness is the number of other clients at work for each update of a
// round. Fast and slow clients are drawn equally often.
TEST_F(Asynchronous, StalenessAndTurnsAreAsTheTheorySays) {
  plan = {.rounds = 1000, .clients_per_round = 4, .concurrency = 13, .evaluate_every = 0};
  plan.min_clients = 200;
  plan.has_initial_model = true;
  for (int client = 0; client < 200; ++client) Join(std::to_string(client));
  Commit();
  std::multimap<TimePoint, uint64_t> answers;
  std::map<uint64_t, TaskId> seen;
  std::array<double, 2> turns{};
  double staleness = 0;
  while (record.round < plan.rounds) {
    for (const auto& [id, task] : tasks) {
      if (task.kind != TaskKind::kFit || std::exchange(seen[id], task.task) == task.task) continue;
      answers.emplace(now + (id % 2 == 0 ? 10s : 100s) + std::chrono::milliseconds(id), id);
      ++turns[id % 2];
    }
    ASSERT_EQ(answers.size(), 13);
    const auto next = answers.extract(answers.begin());
    now = next.key();
    if (!Reply(next.mapped()).ends_with("aggregate")) continue;
    Commit();
    for (const auto& [client, rounds] : record.staleness) staleness += static_cast<double>(rounds);
  }
  EXPECT_NEAR(staleness / 4000, (13.0 - 1) / 4, 0.05);
  EXPECT_NEAR(turns[1] / turns[0], 1, 0.15);
}

}  // namespace
}  // namespace fedagg
