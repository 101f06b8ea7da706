// Tests how a native session tells a slow link from a stalled one.

#include "server/transport/native/chunk_sizer.h"
#include "server/transport/native/task_transfer.h"
#include "server/transport/native/traffic_watch.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg::native {
namespace {

using std::chrono_literals::operator""s;

struct CountingStream final : ServerStream {
  void Write(ServerFrame /*frame*/) override {}
  void End(CloseReason /*close_reason*/, const std::string& /*reason*/) override {}
  std::optional<Traffic> ReadTraffic() const override { return traffic; }

  std::optional<Traffic> traffic = Traffic{.received = 1'000'000};
};

TEST(ChunkSizer, AllowsLargeChunksOnlyAfterAFastDownload) {
  ChunkSizer sizer(std::chrono::seconds(30));
  TimePoint now;
  uint64_t task = 0;
  const auto download = [&](uint64_t megabytes, int seconds) {
    v1::Fetch fetch;
    fetch.set_task(++task);
    sizer.OnFetch(fetch, now);
    fetch.set_offset(megabytes * 1'000'000);
    sizer.OnFetch(fetch, now += std::chrono::seconds(seconds));
    return sizer.allows_large_chunks();
  };
  EXPECT_FALSE(download(1, 0));
  EXPECT_FALSE(download(50, 50));
  EXPECT_TRUE(download(50, 5));
  EXPECT_FALSE(download(50, 500));
}

TEST(TrafficWatch, ReportsProgressAtThePollBeforeItWasSeen) {
  CountingStream stream;
  const TimePoint start;
  TrafficWatch watch(stream, 1s, start);
  stream.traffic = {.received = 1'000'000 + kProgressBytes - 1, .delivered = kProgressBytes};
  EXPECT_EQ(watch.Poll(stream, start).delivered, std::nullopt);

  const TrafficWatch::Progress first = watch.Poll(stream, start + 1s);
  EXPECT_EQ(first.received, std::nullopt);
  EXPECT_EQ(first.delivered, start);

  stream.traffic = {.received = 1'000'000 + kProgressBytes, .delivered = kProgressBytes};
  const TrafficWatch::Progress second = watch.Poll(stream, start + 2s);
  EXPECT_EQ(second.received, start + 1s);
  EXPECT_EQ(second.delivered, std::nullopt);

  EXPECT_TRUE(watch.has_counters());
  stream.traffic.reset();
  watch.Poll(stream, start + 3s);
  EXPECT_FALSE(watch.has_counters());
}

TEST(TaskTransfer, TrafficDelaysAStallByAtMostTwoTimeouts) {
  const SealedModel model = MakeModel({{{DType::kF32, {2}}, {1, 2}}});
  TaskTransfer transfer(GlobalModel{.values = model});
  const TimePoint start = Clock::now();
  ASSERT_TRUE(transfer.OnFetch(v1::Fetch(), start).ok());
  EXPECT_TRUE(transfer.CheckStall(start + 10s, 10s));

  transfer.OnTraffic(start + 5s);
  EXPECT_FALSE(transfer.CheckStall(start + 14s, 10s));
  EXPECT_TRUE(transfer.CheckStall(start + 15s, 10s));

  transfer.OnTraffic(start + 29s);
  EXPECT_FALSE(transfer.CheckStall(start + 29s, 10s));
  EXPECT_TRUE(transfer.CheckStall(start + 30s, 10s));
}

}  // namespace
}  // namespace fedagg::native
