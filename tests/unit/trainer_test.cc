#include <zlib.h>

#include <numeric>

#include "client/trainer/cpu_learner.h"
#include "client/trainer/gpu_learner.h"
#include "client/trainer/matrix.h"
#include "client/trainer/mlp.h"
#include "client/trainer/trainer.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using testing::ElementsAre;

std::string Idx(const std::vector<char>& dimensions, const std::string& values) {
  std::string file = {0, 0, 8, static_cast<char>(dimensions.size())};
  for (const char length : dimensions) file += {0, 0, 0, length};
  return file + values;
}

class Training : public testing::Test {
 protected:
  Training() {
    Random random(5);
    for (char& pixel : pixels) pixel = static_cast<char>(random.Below(256));
    for (const std::string split : {"train", "t10k"}) {
      folder.Write(split + "-images-idx3-ubyte", Idx({5, 28, 28}, pixels));
      folder.Write(split + "-labels-idx1-ubyte", Idx({5}, "\1\2\3\4\5"));
    }
  }

  Result<Dataset> Load(Shard shard = {}) const {
    return Dataset::Load(folder.path(), "train", shard);
  }

  std::unique_ptr<Client> Trainer(bool attacker = false) const {
    const TrainerOptions options{.data = folder.path(), .attacker = attacker};
    return MakeTrainer(options, *TrainerData::Load(options));
  }

  TemporaryFolder folder;
  std::string pixels = std::string(5 * kPixels, '\0');
};

TEST_F(Training, ShardsCountFromZeroOrOne) {
  EXPECT_THAT(Load(*Shard::Parse("1/2"))->labels, ElementsAre(2, 4));
  EXPECT_THAT(Load(*Shard::Parse("0/2"))->labels, ElementsAre(1, 3, 5));
  EXPECT_THAT(Load(*Shard::Parse("2/2"))->labels, ElementsAre(1, 3, 5));
  for (const char* text : {"3/2", "0/0", "1", "-1/2", "a/b"}) EXPECT_FALSE(Shard::Parse(text).ok());
  EXPECT_THAT(Load({7, 9}), FailsWith("too small for 9 shards"));
}

TEST_F(Training, ReadsGzippedFilesAndNoticesDamage) {
  const auto plain = folder.path() / "train-labels-idx1-ubyte";
  const std::string contents = Contents(plain);
  std::filesystem::remove(plain);
  EXPECT_THAT(Load(), FailsWith("dataset-fashion-mnist"));

  const std::string path = plain.string() + ".gz";
  gzFile file = gzopen(path.c_str(), "wb");
  gzfwrite(contents.data(), 1, contents.size(), file);
  gzclose(file);
  EXPECT_THAT(Load()->labels, ElementsAre(1, 2, 3, 4, 5));

  std::string damaged = Contents(path);
  damaged[damaged.size() - 6] ^= 1;  // This byte is in the checksum.
  folder.Write(path, damaged);
  EXPECT_THAT(Load(), FailsWith("cut short or damaged"));
}

TEST_F(Training, RefusesOtherData) {
  const std::pair<std::string, const char*> cases[] = {
      {Idx({5}, "\1\2"), "cut short"},
      {Idx({2}, "\1\2"), "5 images but 2 labels"},
      {Idx({5}, "\1\2\3\4\12"), "the label 10"},
      {Idx({5, 1}, "\1\2\3\4\5"), "is not the IDX file"}};
  for (const auto& [labels, cause] : cases) {
    folder.Write("train-labels-idx1-ubyte", labels);
    EXPECT_THAT(Load(), FailsWith(cause));
  }
}

TEST_F(Training, AStepFollowsTheNumericalGradient) {
  const Dataset data = *Load();
  const std::vector<size_t> batch = {0, 1, 2, 3, 4};
  const Examples examples{data.pixels, data.labels, batch};
  CpuLearner learner;
  Model probe = *UntrainedMlp();
  Model stepped = *UntrainedMlp();
  ASSERT_THAT(learner.Train(WeightsOf(stepped), examples, 5, 1), IsOk());
  const Weights values = WeightsOf(probe);
  // Checks a sample of the hidden weights, and then every bias and output weight.
  for (size_t i = 0; i < values.size(); i += i < kPixels * 64 ? 997 : 1) {
    const float start = values[i];
    const auto loss_at = [&](float shift) {
      values[i] = start + shift;
      return learner.Test(values, examples)->loss / 5;
    };
    const double slope = (loss_at(1e-3F) - loss_at(-1e-3F)) / 2e-3;
    values[i] = start;
    ASSERT_NEAR(start - WeightsOf(stepped)[i], slope, 2e-3) << "parameter " << i;
  }
}

TEST_F(Training, AnAttackerSendsTheStepReversedAndFiveTimesAsLong) {
  const auto biases_after_fit = [&](bool attacker) {
    const auto client = Trainer(attacker);
    return ValuesOf(client->Fit(*client->Parameters(), {})->model, 3);  // They start at zero.
  };
  const Values honest = biases_after_fit(false);
  const Values attack = biases_after_fit(true);
  for (size_t i = 0; i < kClasses; ++i) {
    EXPECT_NE(honest[i], 0);
    EXPECT_NEAR(attack[i], -5 * honest[i], 1e-6);
  }
}

TEST_F(Training, RefusesAnotherModelOrABadSetting) {
  const auto client = Trainer();
  EXPECT_THAT(client->Fit(*Model::Allocate(*Schema::Make({{"0", {DType::kF32, {1}}}})), {}),
              FailsWith("not this client's perceptron"));
  EXPECT_THAT(client->Fit(*client->Parameters(), {{"batch_size", int64_t{0}}}),
              FailsWith("batch_size must be a whole number from 1"));
}

TEST(GpuLearner, TheSelfCheckNoticesStepsOfTheWrongLength) {
  struct ScaledStepLearner final : Learner {
    std::string Describe() const override { return "scaled steps"; }
    Result<Score> Train(Weights weights, const Examples& examples, size_t batch_size,
                        float rate) override {
      return cpu.Train(weights, examples, batch_size, step_scale * rate);
    }
    Result<Score> Test(ConstWeights weights, const Examples& examples) override {
      return cpu.Test(weights, examples);
    }

    CpuLearner cpu;
    float step_scale = 1;
  } learner;
  EXPECT_THAT(CheckAgainstCpu(learner), IsOk());
  learner.step_scale = 1.01F;
  EXPECT_THAT(CheckAgainstCpu(learner), FailsWith("where the CPU has"));
}

TEST(Matrix, MultipliesAtAwkwardSizes) {
  constexpr size_t kRows = 7;
  constexpr size_t kInner = 3;
  constexpr size_t kColumns = 43;
  std::vector<float> a(kRows * kInner);
  std::vector<float> b(kInner * kColumns);
  std::iota(a.begin(), a.end(), -5.0F);
  std::iota(b.begin(), b.end(), -60.0F);
  const MatrixView right{b.data(), kInner, kColumns};
  for (const MatrixView left :
       {MatrixView{a.data(), kRows, kInner}, MatrixView{a.data(), kInner, kRows}.Transposed()}) {
    std::vector<float> c(kRows * kColumns, 1);
    MultiplyAdd(2, left, right, c.data());
    for (size_t i = 0; i < c.size(); ++i) {
      float expected = 1;
      for (size_t k = 0; k < kInner; ++k) {
        expected += 2 * left(i / kColumns, k) * right(k, i % kColumns);
      }
      ASSERT_EQ(c[i], expected);
    }
  }
}

}  // namespace
}  // namespace fedagg
