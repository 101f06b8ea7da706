// Tests the parts that limit the memory and the time of Flower's transfers.

#include <future>
#include <thread>

#include "core/concurrency/blocking_queue.h"
#include "server/transport/flower/read_limiter.h"
#include "server/transport/flower/read_policy.h"
#include "server/transport/flower/transfer_watch.h"
#include "server/transport/flower/unasked_watch.h"
#include "tests/support/matchers.h"

namespace fedagg::flower {
namespace {

using std::chrono_literals::operator""s;
using testing::HasSubstr;

constexpr Pace kPace{30s};

// Simulates `seconds` seconds, in each of which `received` more bytes arrive. Returns the error
// message of a stall, or an empty string.
std::string Advance(TransferWatch& watch, Traffic& traffic, int seconds, uint64_t received,
                    bool is_reading = true) {
  for (; seconds > 0; --seconds) {
    traffic.received += received;
    if (const auto stall = watch.Check(traffic, 1s, is_reading, kPace)) return stall->message;
  }
  return "";
}

TEST(TransferWatch, ADownloadMustMoveButMayBeSlow) {
  TransferWatch watch;
  Traffic traffic;
  watch.BeginDownload(traffic);
  for (int i = 0; i < 10; ++i, traffic.delivered += kProgressBytes) {
    EXPECT_EQ(Advance(watch, traffic, 29, 17), "");
  }
  EXPECT_THAT(Advance(watch, traffic, 31, 17), HasSubstr("its download stalled"));
}

TEST(TransferWatch, ADayOfPingsIsNoUpload) {
  TransferWatch watch;
  Traffic traffic;
  watch.EndDownload(traffic);
  EXPECT_EQ(Advance(watch, traffic, 86'400, 40), "");
  EXPECT_FALSE(watch.IsUploading(traffic));
  EXPECT_EQ(Advance(watch, traffic, 100, 2'000), "");
  EXPECT_TRUE(watch.IsUploading(traffic));
  EXPECT_THAT(Advance(watch, traffic, 60, 40), HasSubstr("its upload stalled"));
}

TEST(TransferWatch, AnUploadThatTheServerDelaysIsNoStall) {
  TransferWatch watch;
  Traffic traffic{.received = kProgressBytes};
  watch.EndDownload({});
  EXPECT_EQ(Advance(watch, traffic, 600, 0, /*is_reading=*/false), "");
  traffic.has_unread = true;
  EXPECT_EQ(Advance(watch, traffic, 600, 0), "");
  traffic.has_unread = false;
  EXPECT_EQ(Advance(watch, traffic, 29, 0), "");
  EXPECT_NE(Advance(watch, traffic, 1, 0), "");
}

TEST(UnaskedWatch, ADayOfPingsIsNoMessage) {
  UnaskedWatch watch;
  uint64_t received = 0;
  for (int second = 0; second < 86'400; ++second) {
    ASSERT_EQ(watch.BytesArriving(received += 400, 1s), 0);
  }
  EXPECT_EQ(watch.BytesArriving(received + kProgressBytes, 0s), kProgressBytes);
}

TEST(UnaskedWatch, AnAnswerArrivesWholeAfterItsTask) {
  UnaskedWatch watch;
  watch.Mark(1'000);
  EXPECT_FALSE(watch.BeganBeforeTask(1'200, 200));
  EXPECT_TRUE(watch.BeganBeforeTask(1'199, 200));
  EXPECT_FALSE(watch.BeganBeforeTask(0, 200));
}

TEST(ReadLimiter, ClientsThatAreTrainingTakeHalfAtMost) {
  std::promise<ReadLimiter::Permit> granted;
  ReadLimiter limiter(600);
  std::vector<ReadLimiter::Permit> permits;
  while (auto permit = limiter.TryAcquire({100})) permits.push_back(std::move(permit));
  EXPECT_EQ(permits.size(), 3);

  const auto stream = std::make_shared<int>();
  limiter.Enqueue({100, [] { return true; },
                   [&](ReadLimiter::Permit permit) { granted.set_value(std::move(permit)); },
                   stream});
  EXPECT_NE(granted.get_future().get(), nullptr);
  granted = {};
}

TEST(ReadLimiter, HasASpeculativePermitForAMessageOfAnySize) {
  ReadLimiter limiter(600);
  ReadLimiter::Permit permit = limiter.TryAcquire({5000});
  EXPECT_NE(permit, nullptr);
  EXPECT_EQ(limiter.TryAcquire({5000}), nullptr);
  permit.reset();
  EXPECT_NE(limiter.TryAcquire({5000}), nullptr);
}

// A task whose answer is `bytes` bytes of floats.
Task TaskOfSize(uint64_t bytes, TaskKind kind = TaskKind::kFit) {
  return {.kind = kind,
          .target = {UpdateStore::Make(*Schema::Make({{"0", {DType::kF32, {bytes / 4}}}}))}};
}

constexpr size_t kMiB = size_t{1} << 20;

TEST(ReadLimiter, LargeMessagesTakeTurnsAtFirstButNotForLong) {
  std::vector<ReadLimiter::Permit> permits;
  BlockingQueue<ReadLimiter::Permit> granted;
  ReadLimiter limiter(10'000 * kMiB);
  EXPECT_FALSE(limiter.HasMemoryForAll(2, 50 * kMiB));
  permits.push_back(limiter.TryAcquire({50 * kMiB}));
  EXPECT_NE(permits.front(), nullptr);
  EXPECT_EQ(limiter.TryAcquire({50 * kMiB}), nullptr);

  const auto stream = std::make_shared<int>();
  const TimePoint start = Clock::now();
  for (int i = 0; i < 4; ++i) {
    limiter.Enqueue({50 * kMiB,
                     [i] { return i < 2; },  // A very small answer is not seen to arrive.
                     [&](ReadLimiter::Permit permit) { granted.Post(std::move(permit)); }, stream});
  }
  for (const int min_wait : {0, 2000, 2000, 2000}) {
    permits.push_back(*granted.Take());
    EXPECT_GE(Clock::now() - start, std::chrono::milliseconds(min_wait));
    EXPECT_FALSE(limiter.IsContested());  // That would hold slow uploads to a minimum pace.
  }
  permits.clear();
}

TEST(ReadPolicy, AllowsEveryReadWithoutABudget) {
  const StreamLimits limits;
  const ReadPolicy policy(nullptr, limits);
  EXPECT_FALSE(policy.NeedsPermit(TaskOfSize(kMiB)));
  EXPECT_TRUE(policy.MayReadBetweenTasks(1'000));
}

TEST(ReadPolicy, NeedsAPermitOnlyForTensorsThatAreLargeOrOfUnknownSize) {
  const StreamLimits limits;
  const ReadLimiter limiter(8 * kMiB);
  const ReadPolicy policy(&limiter, limits);
  EXPECT_TRUE(policy.NeedsPermit(TaskOfSize(kMiB)));
  EXPECT_TRUE(policy.NeedsPermit({.kind = TaskKind::kParameters}));
  EXPECT_FALSE(policy.NeedsPermit(TaskOfSize(2 * kProgressBytes)));
  EXPECT_FALSE(policy.NeedsPermit(TaskOfSize(kMiB, TaskKind::kEvaluate)));
}

TEST(ReadPolicy, ReadsBetweenTasksOnlyIfAllUpdatesFit) {
  const StreamLimits limits;
  const ReadLimiter limiter(8 * kMiB);
  ReadPolicy policy(&limiter, limits);
  EXPECT_FALSE(policy.MayReadBetweenTasks(1));
  policy.OnTaskSent(TaskOfSize(kMiB));
  policy.OnTaskSent({.kind = TaskKind::kEvaluate});
  EXPECT_TRUE(policy.MayReadBetweenTasks(4));
  EXPECT_FALSE(policy.MayReadBetweenTasks(5));
}

TEST(ReadPolicy, APermitExpiresAfterHalfOfTheRound) {
  const StreamLimits limits{.round_timeout = 60s};
  ReadLimiter limiter(8 * kMiB);
  ReadPolicy policy(&limiter, limits);
  EXPECT_FALSE(policy.AgePermit(100s));
  policy.Hold(limiter.TryAcquire({kMiB}));
  EXPECT_FALSE(policy.AgePermit(29s));
  EXPECT_TRUE(policy.AgePermit(1s));
}

TEST(ReadPolicy, AnUploadMustBeFasterWhileOthersWait) {
  const StreamLimits limits{.stall_timeout = 10s, .round_timeout = 80s};
  ReadLimiter limiter(kMiB);
  ReadPolicy policy(&limiter, limits);
  const Task task = TaskOfSize(kMiB);
  policy.Hold(limiter.TryAcquire({kMiB}));
  EXPECT_EQ(policy.RequiredPace(task).period, limits.flower_stall_timeout);

  // The first of these two uploads gets the last permit, and the second must wait.
  const auto other_permit = std::make_shared<ReadLimiter::Permit>();
  const std::weak_ptr weak = other_permit;
  const auto hold = [weak](ReadLimiter::Permit permit) {
    if (const auto holder = weak.lock()) *holder = std::move(permit);
  };
  for (int i = 0; i < 2; ++i) limiter.Enqueue({kMiB, [] { return true; }, hold, other_permit});
  while (!limiter.IsContested()) std::this_thread::yield();
  EXPECT_EQ(policy.RequiredPace(task).period, 10s);
  EXPECT_EQ(policy.RequiredPace(task).bytes, kMiB / 4);
}

}  // namespace
}  // namespace fedagg::flower
