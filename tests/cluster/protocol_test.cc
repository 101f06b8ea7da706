// The native protocol, from the SDK to the run folder, over a network that misbehaves.

#include <cmath>
#include <latch>
#include <stdexcept>

#include "tests/cluster/cluster.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr size_t kChunks = 6;
constexpr size_t kManyWeights = kChunks * native::kChunkBytes / sizeof(float) - 2;

class Protocol : public testing::Test {
 protected:
  void ExpectWeights(float step) {
    const SealedModel model = cluster.FinalModel();
    for (size_t i = 0; const float value : model->values<float>(0)) {
      ASSERT_EQ(value, step * static_cast<float>(1 + i++ % 3)) << "weight " << i;
    }
  }

  std::atomic<size_t> chunks_up = 0;
  std::atomic<size_t> chunks_down = 0;
  Cluster cluster;
  Site& a = cluster.Add(1);
  Site& b = cluster.Add(3);
};

TEST_F(Protocol, ARunFetchesEachModelOnceAndEndsWithTheFinalOne) {
  b.interceptor.down = [&](v1::ServerMessage& message) {
    chunks_down += message.has_chunk() ? 1 : 0;
    return MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  ExpectWeights(4);
  EXPECT_EQ(cluster.FinalModel()->schema().tensors()[2].name, "count");
  EXPECT_THAT(cluster.FinalModel()->values<int64_t>(2), ElementsAre(2));
  EXPECT_THAT(b.models_seen, ElementsAre(0, 1, 2, 1002));
  EXPECT_EQ(chunks_down, 3);
}

TEST_F(Protocol, TransfersGoOnFromWhereTheyWereCut) {
  cluster.plan = {.rounds = 1};
  a.weights = b.weights = kManyWeights;
  const auto every_third = [](std::atomic<size_t>& count) {
    return [&count](auto& message) {
      return message.has_chunk() && ++count % 3 == 0 ? MessageAction::kDisconnect
                                                     : MessageAction::kDeliver;
    };
  };
  b.interceptor = {every_third(chunks_up), every_third(chunks_down)};
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  ExpectWeights(2);
  EXPECT_EQ(b.fits, 1);
  // Only each chunk that was cut is sent again.
  EXPECT_EQ(chunks_up, kChunks * 3 / 2 - 1);
  EXPECT_EQ(chunks_down, 2 * kChunks * 3 / 2 - 1);
}

TEST_F(Protocol, ADamagedChunkIsFetchedAgain) {
  a.weights = b.weights = kManyWeights;
  const auto spoil_second = [](std::atomic<size_t>& count) {
    return [&count](auto& message) {
      if (message.has_chunk() && ++count == 2)
        message.mutable_chunk()->mutable_data()->at(101) ^= 1;
      return MessageAction::kDeliver;
    };
  };
  b.interceptor = {spoil_second(chunks_up), spoil_second(chunks_down)};
  ASSERT_THAT(cluster.Serve(), IsOk());
  ExpectWeights(4);
  EXPECT_GT(chunks_up, 2 * kChunks);
}

TEST_F(Protocol, ACutAtAnyMessageChangesNothing) {
  for (int cut = 1; cut <= 32; ++cut) {
    std::atomic<int> messages = 0;
    const auto intercept = [&](auto&) {
      return ++messages == cut ? MessageAction::kDisconnect : MessageAction::kDeliver;
    };
    Cluster once;
    once.plan = {.rounds = 2, .shutdown_timeout = 300ms};
    Site& site = once.Add(1);
    site.interceptor = {intercept, intercept};
    ASSERT_THAT(once.Serve(), IsOk()) << cut;
    EXPECT_EQ(once.FinalModel()->values<float>(0)[0], 2) << cut;
    EXPECT_EQ(site.fits, 2) << cut;
    EXPECT_THAT(once.Records(), Not(HasSubstr("failed"))) << cut;
  }
}

TEST_F(Protocol, TrainingMayOutlastTheStallTimeout) {
  cluster.plan.rounds = 1;
  cluster.stall_timeout = 2s;
  b.after_fit = [](int64_t, Model&) { std::this_thread::sleep_for(3s); };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ExpectWeights(2);
}

TEST_F(Protocol, AnUploadThatStandsStillLosesItsPlace) {
  cluster.plan = {.rounds = 1, .quorum = 1, .evaluate_every = 0, .shutdown_timeout = 1ms};
  cluster.stall_timeout = 2s;
  b.interceptor.up = [](v1::ClientMessage& message) {
    return message.has_chunk() ? MessageAction::kDrop : MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ExpectWeights(1);
  EXPECT_THAT(cluster.Records(),
              HasSubstr("its upload made no progress within the --stall-timeout"));
}

TEST_F(Protocol, ASlowUploadHoldsUpNoOther) {
  cluster.plan = {.rounds = 1, .evaluate_every = 0};
  a.weights = b.weights = kManyWeights;
  cluster.budget = {4 * kManyWeights * sizeof(float) - 1};  // Memory for one update.
  std::latch b_has_the_room(1);
  std::latch a_is_done(1);
  b.interceptor.up = [&](v1::ClientMessage& message) {
    if (message.has_chunk() && ++chunks_up == 1) b_has_the_room.count_down(), a_is_done.wait();
    return MessageAction::kDeliver;
  };
  a.after_fit = [&](int64_t, Model&) { b_has_the_room.wait(); };
  a.interceptor.down = [&](v1::ServerMessage& message) {
    if (message.has_receipt() && a.fits == 1) a_is_done.count_down();
    return MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  ExpectWeights(2);
}

TEST_F(Protocol, ABadTaskCostsAClientOnlyThatTask) {
  cluster.plan = {.rounds = 4, .quorum = 1};
  b.after_fit = [](int64_t round, Model& model) {
    if (round == 1) throw std::runtime_error("a bug");
    if (round == 2) model.values<float>(0)[4] = NAN;
    if (round != 3) return;
    std::vector tensors(model.schema().tensors().begin(), model.schema().tensors().end());
    tensors[0].name = "bias";
    model = *Model::Allocate(*Schema::Make(tensors));
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  ExpectWeights(5);
  for (const char* reason :
       {"it failed: std::runtime_error (its text is only", "tensor 0 (weight): element 4 is NaN",
        "got nothing; there is also 'bias'"}) {
    EXPECT_THAT(cluster.Records(), HasSubstr(reason));
  }
}

TEST_F(Protocol, AModelOnATaskThatTakesNoneIsIgnored) {
  b.interceptor.down = [](v1::ServerMessage& message) {
    if (message.task().kind() == v1::Task::PROPERTIES) message.mutable_task()->mutable_model();
    return MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_THAT(b.models_seen, ElementsAre(0, 1, 2, 1002));
}

TEST_F(Protocol, AFailedRunTellsItsClientsWhy) {
  // The text of this exception must not make the task count as one that the client has no code for.
  b.after_fit = [](int64_t, Model&) { throw std::runtime_error("not implemented"); };
  ASSERT_THAT(cluster.Serve(), FailsWith("failed 3 times"));
  const Status outcome = a.outcome.get();
  ASSERT_THAT(outcome, FailsWith("the run failed: round 1 failed 3 times"));
  EXPECT_EQ(outcome.error().code, ErrorCode::kRunFailed);
  EXPECT_THAT(cluster.Records(), HasSubstr("it failed: std::runtime_error"));
}

TEST_F(Protocol, TheFinalModelMayTakeLongerThanTheShutdownTimeout) {
  cluster.plan = {.rounds = 1, .evaluate_every = 0, .shutdown_timeout = 2s};
  a.weights = b.weights = kManyWeights;
  b.interceptor.down = [&](v1::ServerMessage& message) {
    if (message.has_chunk() && b.fits == 1) std::this_thread::sleep_for(500ms);
    return MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_EQ(b.outcome.wait_for(60s), std::future_status::ready);
  EXPECT_THAT(b.models_seen, ElementsAre(0, 1001));
}

// In this process the event loop writes its own log lines. So locking stderr blocks the loop.
TEST_F(Protocol, AnEventThatIsHeldUpIsNoticed) {
  std::latch started(1);
  std::latch locked(1);
  auto noticed = std::async(std::launch::async, [&] {
    started.wait();
    flockfile(stderr);
    locked.count_down();
    bool is_stuck = false;
    for (const TimePoint end = Clock::now() + 50s; !is_stuck && Clock::now() < end;) {
      std::this_thread::sleep_for(10ms);
      is_stuck = cluster.server().IsStuckFor(200ms);
    }
    funlockfile(stderr);
    return is_stuck;
  });
  b.after_fit = [&](int64_t, Model&) { EXPECT_FALSE(cluster.server().IsStuckFor(50s)); };
  a.after_fit = [&](int64_t, Model&) { noticed.wait(); };  // The server must outlive the watcher.
  cluster.on_started = [&] { started.count_down(), locked.wait(); };
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_TRUE(noticed.get());
}

TEST_F(Protocol, ARestartWastesNoTraining) {
  std::latch stopped(1);
  b.after_fit = [&](int64_t round, Model&) {
    if (round == 2) cluster.Abort(), stopped.wait();
  };
  ASSERT_THAT(cluster.Serve(), FailsWith("stopped"));
  stopped.count_down();
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(cluster.resumed_after, 1);
  ExpectWeights(4);
  EXPECT_EQ(a.fits + b.fits, 4);
}

TEST(Spilling, ChangesNoRulesResult) {
  for (const std::string_view rule : RuleNames()) {
    const auto run = [&](std::optional<MemoryBudget> budget) {
      Cluster cluster;
      cluster.plan.rounds = 1;
      cluster.pipeline = {.rule = std::string(rule), .byzantine = 1};
      if (rule == "centered-clipping") cluster.pipeline.options = {{"tau", 500.0}};
      if (rule == "monna") cluster.pipeline.options = {{"trusted", std::string("a")}};
      cluster.budget = budget;
      for (const float step : {1.0F, 1.5F, 1.75F, 2.5F, 3.5F, 5.0F, 99.0F}) {
        cluster.Add(step).weights = 10'001;
      }
      EXPECT_THAT(cluster.Serve(), IsOk()) << rule;
      const SealedModel model = cluster.FinalModel();
      return std::vector(model->values<float>(0).begin(), model->values<float>(0).end());
    };
    EXPECT_THAT(run(MemoryBudget{1000}), testing::Pointwise(testing::FloatNear(1e-4F), run({})))
        << rule;
  }
}

}  // namespace
}  // namespace fedagg
