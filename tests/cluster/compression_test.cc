// Patches and asynchronous rounds, from the SDK to the run folder, over a network that misbehaves.

#include <cmath>
#include <latch>

#include "core/base/checksum.h"
#include "core/tensor/digest.h"
#include "tests/cluster/cluster.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr size_t kWeights = 1 << 19;  // A patch of int4 has three chunks.
constexpr size_t kWholeBytes = 4 * kWeights + 8;
constexpr size_t kInt4Bytes = kWeights / 64 * 34 + 8;

auto CountingBytes(std::atomic<size_t>& bytes) {
  return [&bytes](auto& message) {
    bytes += message.chunk().data().size();
    return MessageAction::kDeliver;
  };
}

// Adds two sites whose steps have a mean of 2, 4 or 6, and which no codec can store exactly.
void Prepare(Cluster& cluster, size_t weights = kWeights) {
  cluster.compression.codec = Codec::kInt4;
  cluster.plan = {.rounds = 3, .shutdown_timeout = 300ms};
  for (const float step : {1.0F, 3.0F}) cluster.Add(step).weights = weights;
}

uint64_t DigestOfUndisturbedRun(size_t weights = kWeights) {
  Cluster cluster;
  Prepare(cluster, weights);
  EXPECT_THAT(cluster.Serve(), IsOk());
  return Digest(*cluster.FinalModel());
}

class Compression : public testing::Test {
 protected:
  Compression() { Prepare(cluster); }

  double MeanWeight() const {
    double sum = 0;
    const SealedModel model = cluster.FinalModel();
    for (const float value : model->values<float>(0)) sum += value;
    return sum / kWeights;
  }

  std::atomic<size_t> up = 0;
  std::atomic<size_t> down = 0;
  Cluster cluster;
};

TEST_F(Compression, OnlyTheFirstAndTheFinalModelTravelWhole) {
  cluster.site(1).interceptor = {CountingBytes(up), CountingBytes(down)};
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(up, 3 * kInt4Bytes);
  EXPECT_EQ(down, 2 * kWholeBytes + 3 * kInt4Bytes);
  EXPECT_NEAR(MeanWeight(), 12, 0.005);
  EXPECT_THAT(cluster.FinalModel()->values<int64_t>(2), ElementsAre(3));
  EXPECT_THAT(cluster.Records(), HasSubstr(R"("codec":"int4")"));
}

TEST_F(Compression, AClientThatCannotCompressSharesTheRound) {
  cluster.site(1).interceptor.up = [&](v1::ClientMessage& message) {
    if (message.has_hello()) message.mutable_hello()->clear_compresses();
    return CountingBytes(up)(message);
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_EQ(up, 3 * kWholeBytes);
  EXPECT_NEAR(MeanWeight(), 12, 0.005);
}

TEST(CompressedRun, ACutAtAnyMessageChangesNothing) {
  const uint64_t expected = DigestOfUndisturbedRun(300);
  for (int cut = 1; cut <= 48; ++cut) {
    std::atomic<int> messages = 0;
    const auto intercept = [&](auto&) {
      return ++messages == cut ? MessageAction::kDisconnect : MessageAction::kDeliver;
    };
    Cluster cluster;
    Prepare(cluster, 300);
    cluster.site(1).interceptor = {intercept, intercept};
    ASSERT_THAT(cluster.Serve(), IsOk()) << cut;
    EXPECT_EQ(Digest(*cluster.FinalModel()), expected) << cut;
    EXPECT_EQ(cluster.site(1).fits, 3) << cut;
  }
}

TEST_F(Compression, APatchGoesOnFromWhereItWasCut) {
  const auto cut_once = [](std::atomic<size_t>& bytes, size_t after) {
    return [&bytes, after, is_cut = std::make_shared<bool>()](auto& message) {
      if (message.has_chunk() && bytes == after && !std::exchange(*is_cut, true)) {
        return MessageAction::kDisconnect;
      }
      return CountingBytes(bytes)(message);
    };
  };
  cluster.site(1).interceptor = {cut_once(up, native::kChunkBytes),
                                 cut_once(down, kWholeBytes + native::kChunkBytes)};
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(up, 3 * kInt4Bytes);
  EXPECT_EQ(down, 2 * kWholeBytes + 3 * kInt4Bytes);
  EXPECT_EQ(Digest(*cluster.FinalModel()), DigestOfUndisturbedRun());
}

TEST_F(Compression, APatchThatGivesAnotherModelIsFollowedByTheWholeModel) {
  cluster.site(1).interceptor.down = [&](v1::ServerMessage& message) {
    if (message.has_chunk() && down == kWholeBytes) {
      v1::Chunk& chunk = *message.mutable_chunk();
      chunk.mutable_data()->at(5) ^= 1;
      chunk.set_checksum(Checksum(AsBytes(chunk.data()), chunk.offset()));
    }
    return CountingBytes(down)(message);
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(down, 3 * kWholeBytes + 3 * kInt4Bytes);
  EXPECT_EQ(Digest(*cluster.FinalModel()), DigestOfUndisturbedRun());
}

TEST_F(Compression, AStepFromAnotherModelIsRefused) {
  cluster.plan.quorum = 1;
  cluster.site(1).interceptor.up = [](v1::ClientMessage& message) {
    if (message.answer().is_patch()) message.mutable_answer()->set_base_checksum(1);
    return MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_THAT(cluster.Records(), HasSubstr("its patch is of another model"));
  EXPECT_NEAR(MeanWeight(), 6, 0.005);
}

TEST_F(Compression, AnUpdateThatIsNotFiniteGetsItsUsualReason) {
  cluster.plan.quorum = 1;
  cluster.site(1).after_fit = [](int64_t, Model& model) { model.values<float>(0)[77] = NAN; };
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_THAT(cluster.Records(), HasSubstr("element 77 is NaN"));
}

TEST_F(Compression, ARestartCostsNeitherAFitNorAWholeModel) {
  cluster.site(1).interceptor.down = CountingBytes(down);
  cluster.site(1).after_fit = [&](int64_t round, Model&) {
    if (round == 3) cluster.Abort();
  };
  ASSERT_FALSE(cluster.Serve().ok());
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(cluster.resumed_after, 2);
  EXPECT_EQ(cluster.site(1).fits, 3);
  EXPECT_EQ(down, 2 * kWholeBytes + 3 * kInt4Bytes);
  EXPECT_EQ(Digest(*cluster.FinalModel()), DigestOfUndisturbedRun());
}

TEST_F(Compression, FrozenTensorsTravelOnceAndNeverChange) {
  cluster.compression = {.frozen = {"weight"}};
  cluster.site(1).interceptor = {CountingBytes(up), CountingBytes(down)};
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(up, 3 * 8);
  EXPECT_EQ(down, kWholeBytes + 3 * 8);
  EXPECT_EQ(MeanWeight(), 0);
  EXPECT_THAT(cluster.FinalModel()->values<int64_t>(2), ElementsAre(3));
}

// Sites a and b make three rounds, each with a step of 7. Then a waits, and the step of 42 that c
// took from the first model counts half, beside b's step of 7.
TEST(AsynchronousRun, AStaleStepIsMeasuredFromItsOwnModel) {
  for (const Codec codec : {Codec::kNone, Codec::kBf16}) {
    for (const bool spills : {false, true}) {
      std::latch reached_round_four(1);
      std::latch has_ended(1);
      Cluster cluster;
      cluster.compression.codec = codec;
      if (spills) cluster.budget = {1000};
      cluster.plan = {.rounds = 4, .clients_per_round = 2, .concurrency = 3, .evaluate_every = 0};
      for (const float step : {7.0F, 7.0F, 42.0F}) cluster.Add(step).weights = 300;
      cluster.site(0).after_fit = [&](int64_t round, Model&) {
        if (round == 4) reached_round_four.count_down(), has_ended.wait();
      };
      cluster.site(2).after_fit = [&](int64_t, Model&) { reached_round_four.wait(); };
      EXPECT_THAT(cluster.Serve(), IsOk());
      has_ended.count_down();
      EXPECT_TRUE(cluster.SitesSucceed());
      EXPECT_NEAR(cluster.FinalModel()->values<float>(0)[0], 21 + (21 + 7) / 2.0, 1e-5);
      EXPECT_THAT(cluster.Records(), HasSubstr(R"("staleness":{"b":0,"c":3})"));
      EXPECT_THAT(cluster.Records(), Not(HasSubstr("failed")));
    }
  }
}

}  // namespace
}  // namespace fedagg
