// The parts that keep Flower's transfers within memory and time.

#include <future>

#include "server/transport/flower/read_limiter.h"
#include "server/transport/flower/transfer_watch.h"
#include "server/transport/flower/unasked_watch.h"
#include "tests/support/matchers.h"

namespace fedagg::flower {
namespace {

using std::chrono_literals::operator""s;
using testing::HasSubstr;

constexpr Pace kPace{30s};

// Passes that many seconds, in each of which `received` more bytes come. Returns any stall's cause.
std::string Pass(TransferWatch& watch, Traffic& traffic, int seconds, uint64_t received,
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
    EXPECT_EQ(Pass(watch, traffic, 29, 17), "");
  }
  EXPECT_THAT(Pass(watch, traffic, 31, 17), HasSubstr("its download stalled"));
}

TEST(TransferWatch, ADayOfPingsIsNoUpload) {
  TransferWatch watch;
  Traffic traffic;
  watch.EndDownload(traffic);
  EXPECT_EQ(Pass(watch, traffic, 86'400, 40), "");
  EXPECT_FALSE(watch.IsUploading(traffic));
  EXPECT_EQ(Pass(watch, traffic, 100, 2'000), "");
  EXPECT_TRUE(watch.IsUploading(traffic));
  EXPECT_THAT(Pass(watch, traffic, 60, 40), HasSubstr("its upload stalled"));
}

TEST(TransferWatch, AnUploadThatTheServerHoldsUpIsNoStall) {
  TransferWatch watch;
  Traffic traffic{.received = kProgressBytes};
  watch.EndDownload({});
  EXPECT_EQ(Pass(watch, traffic, 600, 0, /*is_reading=*/false), "");
  traffic.has_unread = true;
  EXPECT_EQ(Pass(watch, traffic, 600, 0), "");
  traffic.has_unread = false;
  EXPECT_EQ(Pass(watch, traffic, 29, 0), "");
  EXPECT_NE(Pass(watch, traffic, 1, 0), "");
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
  std::promise<ReadLimiter::Turn> given;
  ReadLimiter limiter(600);
  std::vector<ReadLimiter::Turn> turns;
  while (auto turn = limiter.TryTake({100})) turns.push_back(std::move(turn));
  EXPECT_EQ(turns.size(), 3);

  const auto stream = std::make_shared<int>();
  limiter.Wait({100, [] { return true; },
                [&](ReadLimiter::Turn turn) { given.set_value(std::move(turn)); }, stream});
  EXPECT_NE(given.get_future().get(), nullptr);
  given = {};
}

TEST(ReadLimiter, HasAnEarlyTurnForAMessageOfAnySize) {
  ReadLimiter limiter(600);
  ReadLimiter::Turn turn = limiter.TryTake({5000});
  EXPECT_NE(turn, nullptr);
  EXPECT_EQ(limiter.TryTake({5000}), nullptr);
  turn.reset();
  EXPECT_NE(limiter.TryTake({5000}), nullptr);
}

}  // namespace
}  // namespace fedagg::flower
