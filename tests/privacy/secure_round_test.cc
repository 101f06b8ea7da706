// Secure aggregation from the SDK to the run folder, with clients that drop out.

#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>

#include "server/store/disclosure_files.h"
#include "server/store/line_file.h"
#include "server/store/run_files.h"
#include "server/store/verify.h"
#include "tests/cluster/cluster.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Stage = v1::SecureRequest::StageCase;
using Groups = std::vector<std::vector<std::string>>;

constexpr auto kStages = std::array{Stage::kFit, Stage::kShare, Stage::kMask, Stage::kUnmask};

// Calls `act` when the site first answers a task of this stage. It may change the answer.
void OnAnswerTo(Site& site, Stage stage, std::function<MessageAction(v1::ClientMessage&)> act) {
  const auto task = std::make_shared<std::atomic<uint64_t>>(0);
  const auto has_acted = std::make_shared<std::atomic<bool>>(false);
  site.interceptor.down = [=](const v1::ServerMessage& message) {
    if (message.task().secure().stage_case() == stage) *task = message.task().id();
    return MessageAction::kDeliver;
  };
  site.interceptor.up = [=, &site, act = std::move(act)](v1::ClientMessage& message) {
    if (site.is_leaving) return MessageAction::kDrop;
    const bool is_due = *task != 0 && message.answer().task() == *task;
    return is_due && !has_acted->exchange(true) ? act(message) : MessageAction::kDeliver;
  };
}

void LeaveAt(Site& site, Stage stage) {
  OnAnswerTo(site, stage, [&site](v1::ClientMessage& message) {
    message.mutable_goodbye();
    site.is_leaving = true;
    return MessageAction::kDeliver;
  });
}

class SecureRun : public testing::Test {
 protected:
  SecureRun() {
    cluster.plan = {.rounds = 1, .max_failed_rounds = 1, .evaluate_every = 0};
    cluster.configure = [this](ServerConfig& config) {
      config.secure_aggregation = true;
      config.secure_bucket = bucket;
      config.privacy = privacy;
      config.initial_parameters = *Seal(*cluster.site(0).Parameters());
    };
  }

  // Site i has the step i + 1.
  void AddSites(int count) {
    for (int i = 1; i <= count; ++i) cluster.Add(static_cast<float>(i));
  }

  float FirstWeight() const { return cluster.FinalModel()->values<float>(0)[0]; }

  std::vector<RoundRecord> Records() const {
    std::vector<RoundRecord> records;
    const auto add = [&](std::string_view line) -> Status {
      records.push_back(FEDAGG_TRY(ParseRound(line)).record);
      return {};
    };
    EXPECT_THAT(ForEachLine(cluster.path() / kRoundsFile, add), IsOk());
    return records;
  }

  Groups Unmasked() const {
    return ReadDisclosures(cluster.path(), 0)->disclosures.unmaskings[1].groups;
  }

  // The server stops while this site answers the stage.
  void StopServerAt(Site& site, Stage stage) {
    OnAnswerTo(site, stage, [this](v1::ClientMessage&) {
      cluster.Abort();
      return MessageAction::kDrop;
    });
  }

  std::optional<size_t> bucket;
  PrivacySettings privacy;
  Cluster cluster;
};

TEST_F(SecureRun, GivesTheWeightedMeanOfEveryTensor) {
  cluster.plan.rounds = 3;
  cluster.Add(1).examples = 300;
  cluster.Add(1000).examples = 100;
  cluster.Add(77).examples = 0;
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_FLOAT_EQ(FirstWeight(), 3 * 250.75);
  EXPECT_THAT(cluster.FinalModel()->values<int64_t>(2), ElementsAre(3));
  EXPECT_THAT(VerifyRunFolder(cluster.path()), IsOk());
}

class AtEachStage : public SecureRun, public testing::WithParamInterface<Stage> {};
INSTANTIATE_TEST_SUITE_P(Secure, AtEachStage, testing::ValuesIn(kStages));

TEST_P(AtEachStage, TwoOfSevenMayLeave) {
  AddSites(7);
  for (const size_t i : {5, 6}) LeaveAt(cluster.site(i), GetParam());
  ASSERT_THAT(cluster.Serve(), IsOk());
  const bool are_in_sum = GetParam() == Stage::kUnmask;
  EXPECT_FLOAT_EQ(FirstWeight(), are_in_sum ? 4 : 3);
  EXPECT_EQ(Records().at(0).fit.accepted.size(), are_in_sum ? 7 : 5);
}

TEST_P(AtEachStage, ACutConnectionChangesNothing) {
  AddSites(3);
  OnAnswerTo(cluster.site(1), GetParam(), [](auto&) { return MessageAction::kDisconnect; });
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_FLOAT_EQ(FirstWeight(), 2);
  EXPECT_EQ(Records().size(), 1);
  EXPECT_EQ(cluster.site(1).fits, 1);
}

TEST_P(AtEachStage, TheServerMayRestart) {
  AddSites(3);
  StopServerAt(cluster.site(1), GetParam());
  ASSERT_THAT(cluster.Serve(), FailsWith("stopped"));
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_FLOAT_EQ(FirstWeight(), 2);
  EXPECT_THAT(VerifyRunFolder(cluster.path()), IsOk());
}

TEST_F(SecureRun, SurvivesAClientThatLeavesInEachStageOfOneRound) {
  AddSites(13);
  for (size_t i = 0; i < kStages.size(); ++i) LeaveAt(cluster.site(12 - i), kStages[i]);
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_FLOAT_EQ(FirstWeight(), 5.5);
}

TEST_F(SecureRun, TriesAgainWithoutUnmaskingIfTooManyLeave) {
  cluster.plan.max_failed_rounds = 2;
  cluster.plan.quorum = 2;
  AddSites(4);
  for (const size_t i : {2, 3}) LeaveAt(cluster.site(i), Stage::kMask);
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_THAT(Records().at(0).failure, testing::Optional(HasSubstr("could be summed securely")));
  EXPECT_EQ(Unmasked(), (Groups{{"a", "b"}}));
  EXPECT_FLOAT_EQ(FirstWeight(), 1.5);
}

TEST_F(SecureRun, AClientCanDemandIt) {
  AddSites(4);
  cluster.site(1).demands_secure_aggregation = true;
  cluster.site(1).interceptor.up = [](const v1::ClientMessage& message) {
    EXPECT_EQ(message.answer().tensors_size(), 0);
    return MessageAction::kDeliver;
  };
  cluster.pipeline.rule = "median";  // A robust rule asks three clients for their parameters.
  cluster.configure = [](ServerConfig&) {};
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_EQ(cluster.site(1).fits, 0);
  EXPECT_THAT(cluster.Records(), HasSubstr("it demands secure aggregation"));
}

TEST_F(SecureRun, AClientStaysOutOfASumBelowItsLeastCohort) {
  AddSites(4);
  cluster.site(3).min_cohort = 5;
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_FLOAT_EQ(FirstWeight(), 2);
  EXPECT_THAT(cluster.Records(), HasSubstr("it demands a sum of at least 5 clients"));
}

TEST_P(AtEachStage, NoDropOutPutsAClientIntoASumBelowItsLeastCohort) {
  cluster.plan.max_failed_rounds = 2;
  AddSites(7);
  cluster.site(5).min_cohort = 7;
  LeaveAt(cluster.site(6), GetParam());
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_FLOAT_EQ(FirstWeight(), GetParam() == Stage::kUnmask ? 4 : 3);
}

TEST_F(SecureRun, ARepeatedRoundSelectsTheClientsOfItsSum) {
  cluster.plan.clients_per_round = 3;
  AddSites(3);
  StopServerAt(cluster.site(0), Stage::kUnmask);
  ASSERT_THAT(cluster.Serve(), FailsWith("stopped"));
  AddSites(20);
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_THAT(Records().back().selected, ElementsAre("a", "b", "c"));
  EXPECT_FLOAT_EQ(FirstWeight(), 2);
}

TEST_F(SecureRun, WithDifferentialPrivacyTheClientsClipTheirOwnSteps) {
  privacy = {.clip = 2 * std::sqrt(19), .noise_multiplier = 1e-9};  // The length of site 2's step.
  AddSites(4);
  cluster.site(0).examples = 1000;
  LeaveAt(cluster.site(3), Stage::kMask);
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_NEAR(FirstWeight(), (1 + 2 + 2) / 4.0, 1e-4);
  EXPECT_THAT(cluster.FinalModel()->values<int64_t>(2), ElementsAre(0));
}

TEST(SecureAndPrivate, OneClientDoesNotChangeHowTheOthersRound) {
  const auto sum_with = [](int idle_sites) {
    Cluster cluster;
    for (int i = 0; i < 3 + idle_sites; ++i) cluster.Add(i < 3 ? 1e-7F : 0);
    cluster.configure = [&](ServerConfig& config) {
      config.plan.rounds = 1;
      config.secure_aggregation = true;
      config.privacy = {.clip = 1, .noise_multiplier = 1e-12};
      config.plan.max_clients = 10;
      config.plan.clients_per_round = 10;
      config.initial_parameters = *Seal(*cluster.site(0).Parameters());
    };
    EXPECT_THAT(cluster.Serve(), IsOk());
    return 10 * cluster.FinalModel()->values<float>(0)[0];
  };
  const float sum = sum_with(0);
  EXPECT_NEAR(sum, 3e-7, 3e-8);
  EXPECT_NEAR(sum_with(1), sum, 2e-11);
}

TEST_F(SecureRun, WithDifferentialPrivacyTheSumGetsItsNoise) {
  privacy = {.clip = 1, .noise_multiplier = 6};
  for (int i = 0; i < 3; ++i) cluster.Add(0).weights = 600'000;
  ASSERT_THAT(cluster.Serve(), IsOk());
  const SealedModel model = cluster.FinalModel();
  const std::span<const float> noise = model->values<float>(0);
  EXPECT_NEAR(std::inner_product(noise.begin(), noise.end(), noise.begin(), 0.0) / 600'000, 4,
              0.06);
}

// The same search runs on the traffic of a plain round, to show that it can find an update.
class Traffic : public SecureRun {
 protected:
  static constexpr size_t kWeights = 30'000;

  Traffic() {
    for (std::string& received : uploads) {
      Site& site = cluster.Add(0.25);
      site.weights = kWeights;
      site.interceptor.up = [this, &received](const v1::ClientMessage& message) {
        const std::lock_guard lock(mutex);
        everything += message.SerializeAsString();
        received += message.chunk().data();
        return MessageAction::kDeliver;
      };
    }
  }

  // Looks at any alignment for three values of the step: as floats, and as a member encodes them.
  bool HasAnUpdate() const {
    const auto has = [&](const auto& values) {
      return everything.find(AsText(std::as_bytes(std::span(values)))) != std::string::npos;
    };
    return has(std::array{0.25F, 0.5F, 0.75F}) || has(std::array{1 << 26, 2 << 26, 3 << 26});
  }

  // Pearson's statistic for the bytes at each place in a word. Uniform bytes give 1020 +- 45.
  static double DistanceFromUniform(std::string_view words) {
    std::vector<double> counts(size_t{4} * 256);
    for (size_t i = 0; i < words.size(); ++i)
      ++counts[i % 4 * 256 + static_cast<uint8_t>(words[i])];
    const double expected = static_cast<double>(words.size()) / static_cast<double>(counts.size());
    double distance = 0;
    for (const double count : counts)
      distance += (count - expected) * (count - expected) / expected;
    return distance;
  }

  std::mutex mutex;
  std::string everything;
  std::array<std::string, 4> uploads;
};

TEST_F(Traffic, OfAPlainRoundHasTheUpdates) {
  cluster.configure = [this](ServerConfig& config) {
    config.initial_parameters = *Seal(*cluster.site(0).Parameters());
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_TRUE(HasAnUpdate());
  EXPECT_GT(DistanceFromUniform(uploads[0]), 1e6);
}

TEST_F(Traffic, OfASecureRoundHasNone) {
  ASSERT_THAT(cluster.Serve(), IsOk());
  ASSERT_TRUE(cluster.SitesSucceed());
  EXPECT_EQ(FirstWeight(), 0.25);
  EXPECT_FALSE(HasAnUpdate());
  // Even the sum of all uploads is uniform, until the members give up the shares of their seeds.
  std::vector<uint32_t> sum(kWeights + 3);
  for (const std::string& upload : uploads) {
    ASSERT_EQ(upload.size(), sum.size() * sizeof(uint32_t));
    EXPECT_LT(DistanceFromUniform(upload), 1330);
    std::vector<uint32_t> words(sum.size());
    std::memcpy(words.data(), upload.data(), upload.size());
    std::ranges::transform(sum, words, sum.begin(), std::plus());
  }
  EXPECT_LT(DistanceFromUniform(AsText(std::as_bytes(std::span(sum)))), 1330);
}

class Buckets : public SecureRun {
 protected:
  Buckets() {
    bucket = 3;
    cluster.pipeline.rule = "median";
  }
};

TEST_F(Buckets, LetARobustRuleOutvoteAnAttacker) {
  cluster.pipeline = {"krum", 1};
  for (int i = 0; i < 15; ++i) cluster.Add(1);
  cluster.Add(-1e6);
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_FLOAT_EQ(FirstWeight(), 1);
  std::vector<size_t> sizes;
  for (const auto& group : Unmasked()) sizes.push_back(group.size());
  EXPECT_THAT(sizes, testing::UnorderedElementsAre(3, 3, 3, 3, 4));
  EXPECT_THAT(Records().at(0).rule.kept, testing::AllOf(testing::SizeIs(testing::Ge(3)),
                                                        testing::Not(testing::Contains("p"))));
}

TEST_F(Buckets, ThatAreShortAreNeverUnmasked) {
  AddSites(12);
  std::atomic<int> requests = 0;
  for (size_t i = 1; i < 12; ++i) {
    cluster.site(i).interceptor.down = [&](const v1::ServerMessage& message) {
      requests += message.task().secure().has_unmask() ? 1 : 0;
      return MessageAction::kDeliver;
    };
  }
  LeaveAt(cluster.site(0), Stage::kMask);
  ASSERT_THAT(cluster.Serve(), IsOk());
  EXPECT_THAT(Unmasked(), testing::AllOf(testing::SizeIs(3), testing::Each(testing::SizeIs(3))));
  EXPECT_EQ(Records().at(0).fit.accepted.size(), 9);
  EXPECT_EQ(requests, 9);
}

// The second server also gets three new clients, which would change any fresh partition.
TEST_F(Buckets, StayTheSameWhenARoundIsTriedAgain) {
  AddSites(12);
  StopServerAt(cluster.site(0), Stage::kUnmask);
  ASSERT_THAT(cluster.Serve(), FailsWith("stopped"));
  Groups expected = Unmasked();
  ASSERT_EQ(expected.size(), 4);
  AddSites(3);
  const auto configure = cluster.configure;
  cluster.configure = [&](ServerConfig& config) {
    configure(config);
    config.plan.quorum = 15;
  };
  ASSERT_THAT(cluster.Serve(), IsOk());
  expected.push_back({"m", "n", "o"});
  EXPECT_EQ(Unmasked(), expected);
}

TEST_F(SecureRun, ASumThatWasUnmaskedIsNotRepeatedWithoutOneClient) {
  AddSites(4);
  StopServerAt(cluster.site(0), Stage::kUnmask);
  cluster.site(3).after_fit = [&](int64_t, Model& trained) {
    if (cluster.site(3).fits > 1) trained.values<float>(0)[0] = NAN;
  };
  cluster.site(3).interceptor.down = [&](const v1::ServerMessage& message) {
    return message.task().secure().has_unmask() ? MessageAction::kDrop : MessageAction::kDeliver;
  };
  ASSERT_THAT(cluster.Serve(), FailsWith("stopped"));
  EXPECT_FALSE(cluster.Serve().ok());
  EXPECT_THAT(cluster.Records(), HasSubstr("Another sum would reveal the difference"));
  EXPECT_EQ(Unmasked(), (Groups{{"a", "b", "c", "d"}}));
}

}  // namespace
}  // namespace fedagg
