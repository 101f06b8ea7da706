#include "client/trainer/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/trainer/cpu_learner.h"
#include "client/trainer/mlp.h"
#include "core/log/log.h"
#include "core/math/indices.h"
#include "core/math/random.h"

namespace fedagg {
namespace {

constexpr float kAttackFactor = -5;

// Marks an error as safe for the server to read. Use it only for errors about what the server sent.
template <typename T>
Result<T> Shareable(Result<T> result) {
  if (result.ok()) return result;
  return Error{result.error().message, ErrorCode::kTaskFailed};
}

Result<double> ReadRate(const ScalarMap& config, std::string_view key, double fallback) {
  if (!config.contains(key)) return fallback;
  const double value = FindNumber(config, key).value_or(-1);
  if (value >= 0 && value <= 1e6) return value;
  return Fail("{} must be a number from 0 to 1e6, not '{}'", key,
              ToString(config.find(key)->second));
}

Result<size_t> ReadCount(const ScalarMap& config, std::string_view key, size_t fallback) {
  const auto entry = config.find(key);
  if (entry == config.end()) return fallback;
  const auto* count = std::get_if<int64_t>(&entry->second);
  if (count != nullptr && *count >= 1) return static_cast<size_t>(*count);
  return Fail("{} must be a whole number from 1, not '{}'", key, ToString(entry->second));
}

void WarnOfUnusedKeys(ScalarMap config) {
  for (const char* used : {"learning_rate", "batch_size", "epochs", "server_round"}) {
    config.erase(used);
  }
  for (const auto& [key, value] : config) {
    LogWarning("ignoring '{}': this client takes learning_rate, batch_size and epochs", key);
  }
}

class Trainer final : public Client {
 public:
  Trainer(TrainerOptions options, TrainerData data, std::unique_ptr<Learner> gpu)
      : options_(std::move(options)),
        train_(std::move(data.train)),
        test_(std::move(data.test)),
        gpu_(std::move(gpu)) {}

  Result<ScalarMap> Properties() override {
    ScalarMap properties = {{"backend", std::string(gpu_ != nullptr ? "cuda" : "cpu")}};
    if (const auto index = gpu_ != nullptr ? gpu_->gpu_index() : std::nullopt) {
      properties["gpu_index"] = int64_t{*index};
    }
    return properties;
  }

  Result<Model> Parameters() override { return UntrainedMlp(options_.seed); }

  Result<FitResult> Fit(Model global, const ScalarMap& config) override {
    const auto learning_rate =
        static_cast<float>(FEDAGG_TRY(Shareable(ReadRate(config, "learning_rate", 0.1))));
    const size_t batch_size = FEDAGG_TRY(Shareable(ReadCount(config, "batch_size", 32)));
    const size_t epochs = FEDAGG_TRY(Shareable(ReadCount(config, "epochs", 1)));
    const size_t round = FEDAGG_TRY(Shareable(ReadCount(config, "server_round", 1)));

    if (!std::exchange(has_fitted_, true)) WarnOfUnusedKeys(config);

    Model mlp = FEDAGG_TRY(Shareable(CopyOfMlp(global)));
    const Weights weights = WeightsOf(mlp);
    const std::vector start(weights.begin(), weights.end());
    Random random = Random(options_.seed * options_.shard.count + options_.shard.index).Fork(round);
    std::vector<size_t> order = Indices(train_.size());
    Score last_epoch;
    for (size_t epoch = 0; epoch < epochs; ++epoch) {
      random.Shuffle(order);
      last_epoch = FEDAGG_TRY(RunWithFallback([&](Learner& learner) {
        return learner.Train(weights, {train_.pixels, train_.labels, order}, batch_size,
                             learning_rate);
      }));
    }
    if (options_.attacker) {
      std::ranges::transform(start, weights, weights.begin(), [](float from, float to) {
        return from + kAttackFactor * (to - from);
      });
    }
    const auto count = static_cast<double>(train_.size());
    return FitResult{std::move(mlp),
                     std::ssize(train_.labels),
                     {{"train_loss", last_epoch.loss / count},
                      {"train_loss_rms", std::sqrt(last_epoch.squared_loss / count)}}};
  }

  Result<Evaluation> Evaluate(const Model& global, const ScalarMap&) override {
    Model mlp = FEDAGG_TRY(Shareable(CopyOfMlp(global)));
    const std::vector<size_t> order = Indices(test_.size());
    const Score score = FEDAGG_TRY(RunWithFallback([&](Learner& learner) {
      return learner.Test(WeightsOf(mlp), {test_.pixels, test_.labels, order});
    }));
    const auto count = static_cast<double>(test_.size());
    return Evaluation{score.loss / count,
                      std::ssize(test_.labels),
                      {{"accuracy", static_cast<double>(score.correct) / count}}};
  }

  bool MayShare(const Error& error) const override { return error.code == ErrorCode::kTaskFailed; }

 private:
  template <typename Pass>
  Result<Score> RunWithFallback(Pass pass) {
    if (gpu_ == nullptr) return pass(cpu_);
    Result<Score> score = pass(*gpu_);
    if (score.ok() || options_.backend == BackendChoice::kCuda) return score;
    LogWarning("training on the CPU from now on: {}", score.error().message);
    gpu_.reset();
    return pass(cpu_);
  }

  TrainerOptions options_;
  Dataset train_;
  Dataset test_;
  CpuLearner cpu_;
  std::unique_ptr<Learner> gpu_;
  bool has_fitted_ = false;
};

}  // namespace

Result<TrainerData> TrainerData::Load(const TrainerOptions& options) {
  Dataset train = FEDAGG_TRY(Dataset::Load(options.data, "train", options.shard));
  Dataset test = FEDAGG_TRY(Dataset::Load(options.data, "t10k", options.shard));
  return TrainerData{std::move(train), std::move(test)};
}

std::unique_ptr<Client> MakeTrainer(TrainerOptions options, TrainerData data,
                                    std::unique_ptr<Learner> gpu) {
  return std::make_unique<Trainer>(std::move(options), std::move(data), std::move(gpu));
}

}  // namespace fedagg
