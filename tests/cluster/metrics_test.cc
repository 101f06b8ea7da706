// Exact counts, from a real runtime and real clients.

#include <cmath>
#include <stdexcept>
#include <thread>

#include "tests/cluster/cluster.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;

class Counting : public testing::Test {
 protected:
  void Serve() {
    ASSERT_THAT(cluster.Serve(), IsOk());
    ASSERT_TRUE(cluster.SitesSucceed());
  }

  // Returns NaN if there is no such series.
  double Value(std::string_view series) const {
    const std::string start = fmt::format("\nfedagg_{} ", series);
    const size_t line = cluster.metrics.find(start);
    return line == std::string::npos ? NAN
                                     : std::stod(cluster.metrics.substr(line + start.size(), 40));
  }

  Cluster cluster;
  Site& a = cluster.Add(1);
  Site& b = cluster.Add(3);
};

TEST_F(Counting, OneFitForTwoClientsIsOnePrepareTwoExecutionsAndTwoFetches) {
  cluster.plan = {.rounds = 1, .evaluate_every = 0};
  Serve();
  EXPECT_EQ(Value(R"(task_prepare_seconds_count{task="fit"})"), 1);
  EXPECT_EQ(Value(R"(task_execute_seconds_count{task="fit"})"), 2);
  EXPECT_EQ(Value(R"(result_fetch_seconds_count{task="fit"})"), 2);
  EXPECT_EQ(Value(R"(task_prepare_seconds_count{task="get_parameters"})"), 0);
  EXPECT_EQ(Value(R"(task_execute_seconds_count{task="get_parameters"})"), 1);
  EXPECT_EQ(Value(R"(task_execute_seconds_count{task="evaluate"})"), 0);
  EXPECT_EQ(Value(R"(aggregation_seconds_count{backend="cpu",rule="fedavg"})"), 1);
  EXPECT_EQ(Value("checkpoint_seconds_count"), 2);
  EXPECT_EQ(Value(R"(round_phase_seconds_count{phase="evaluate"})"), 0);
  EXPECT_EQ(Value(R"(rounds_total{status="ok"})"), 1);
  EXPECT_EQ(Value(R"(rounds_total{status="failed"})"), 0);
}

TEST_F(Counting, EachModelIsPreparedOnceWhateverTasksCarryIt) {
  cluster.plan = {.rounds = 3};
  Serve();
  EXPECT_EQ(Value(R"(task_prepare_seconds_count{task="fit"})"), 1);
  EXPECT_EQ(Value(R"(task_prepare_seconds_count{task="evaluate"})"), 3);
  EXPECT_EQ(Value(R"(task_execute_seconds_count{task="fit"})"), 6);
  EXPECT_EQ(Value("evaluation_loss"), -6);
}

TEST_F(Counting, SlowTrainingShowsInTheExecutionsAndASlowUploadInTheFetches) {
  cluster.plan = {.rounds = 1, .evaluate_every = 0};
  a.after_fit = [](int64_t, Model&) { std::this_thread::sleep_for(300ms); };
  b.interceptor.up = [](v1::ClientMessage& message) {
    if (message.has_chunk()) std::this_thread::sleep_for(200ms);
    return MessageAction::kDeliver;
  };
  Serve();
  const double execute = Value(R"(task_execute_seconds_sum{task="fit"})");
  const double fetch = Value(R"(result_fetch_seconds_sum{task="fit"})");
  EXPECT_GE(execute, 0.3);
  EXPECT_GE(fetch, 0.2);
  EXPECT_LE(execute + fetch, 2 * Value(R"(round_phase_seconds_sum{phase="fit"})"));
}

TEST_F(Counting, UpdatesAreCountedByOutcomeAndReason) {
  cluster.plan = {.rounds = 1, .quorum = 3, .evaluate_every = 0};
  cluster.pipeline = {.rule = "krum", .byzantine = 0};
  cluster.Add(5).after_fit = [first = true](int64_t, Model&) mutable {
    if (std::exchange(first, false)) throw std::runtime_error("only once");
  };
  cluster.Add(NAN);
  Serve();
  EXPECT_EQ(Value(R"(updates_total{outcome="accepted",reason="round_failed"})"), 2);
  EXPECT_EQ(Value(R"(updates_total{outcome="accepted",reason="used"})"), 1);
  EXPECT_EQ(Value(R"(updates_total{outcome="accepted",reason="excluded"})"), 2);
  EXPECT_EQ(Value(R"(updates_total{outcome="rejected",reason="failed"})"), 1);
  EXPECT_EQ(Value(R"(updates_total{outcome="rejected",reason="invalid"})"), 2);
  EXPECT_EQ(Value(R"(rounds_total{status="failed"})"), 1);
}

TEST_F(Counting, BytesAreThoseOfTheModelsAndLittleMore) {
  cluster.plan = {.rounds = 1, .evaluate_every = 0};
  a.weights = b.weights = 250'000;
  Serve();
  EXPECT_NEAR(Value(R"(transferred_bytes_total{direction="sent"})"), 4.005e6, 5e3);
  EXPECT_NEAR(Value(R"(transferred_bytes_total{direction="received"})"), 3.005e6, 5e3);
}

// This test is mainly for ThreadSanitizer.
TEST_F(Counting, AnotherThreadMayLookAtAnyTime) {
  cluster.plan = {.rounds = 20};
  std::jthread watcher;
  std::atomic<int> looks = 0;
  a.after_fit = [&](int64_t round, Model&) {
    if (round == 20) watcher = {};
    if (round != 1) return;
    watcher = std::jthread([&](const std::stop_token& stop) {
      do {
        EXPECT_EQ(cluster.server().GetStatus().snapshot.connected.size(), 2);
        EXPECT_THAT(cluster.server().ExposeMetrics(), testing::HasSubstr("planned_rounds 20"));
        ++looks;
      } while (!stop.stop_requested());
    });
  };
  Serve();
  EXPECT_GT(looks, 0);
}

}  // namespace
}  // namespace fedagg
