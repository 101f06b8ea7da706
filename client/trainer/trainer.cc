#include "client/trainer/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "client/trainer/mlp.h"
#include "core/base/log.h"
#include "core/base/random.h"

namespace fedagg {
namespace {

constexpr float kAttackFactor = -5;
constexpr size_t kTestBatch = 256;

Result<double> Rate(const ScalarMap& config, std::string_view key, double otherwise) {
  if (!config.contains(key)) return otherwise;
  const double value = FindNumber(config, key).value_or(-1);
  if (value >= 0 && value <= 1e6) return value;
  return Fail("{} must be a number from 0 to 1e6, not '{}'", key,
              ToString(config.find(key)->second));
}

Result<size_t> Count(const ScalarMap& config, std::string_view key, size_t otherwise) {
  const auto entry = config.find(key);
  if (entry == config.end()) return otherwise;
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

std::vector<size_t> Indices(size_t count) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

template <typename Step>
Score SumOverBatches(std::span<const size_t> examples, size_t batch_size, Step step) {
  Score total;
  while (!examples.empty()) {
    const size_t count = std::min(batch_size, examples.size());
    total += step(examples.first(count));
    examples = examples.subspan(count);
  }
  return total;
}

class Trainer final : public Client {
 public:
  Trainer(TrainerOptions options, Dataset train, Dataset test)
      : options_(std::move(options)), train_(std::move(train)), test_(std::move(test)) {}

  Result<Model> Parameters() override { return FEDAGG_TRY(Mlp::Untrained()).TakeModel(); }

  Result<FitResult> Fit(Model global, const ScalarMap& config) override {
    const auto learning_rate = static_cast<float>(FEDAGG_TRY(Rate(config, "learning_rate", 0.1)));
    const size_t batch_size = FEDAGG_TRY(Count(config, "batch_size", 32));
    const size_t epochs = FEDAGG_TRY(Count(config, "epochs", 1));
    const size_t round = FEDAGG_TRY(Count(config, "server_round", 1));

    if (!std::exchange(has_fitted_, true)) WarnOfUnusedKeys(config);

    Mlp mlp = FEDAGG_TRY(Mlp::CopyOf(global));
    const std::vector start(mlp.parameters().begin(), mlp.parameters().end());
    Random random = Random(options_.shard.index).Fork(round);
    std::vector<size_t> order = Indices(train_.size());
    Score last_epoch;
    for (size_t epoch = 0; epoch < epochs; ++epoch) {
      for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.Below(i)]);
      last_epoch = SumOverBatches(
          order, batch_size, [&](auto batch) { return mlp.Train(train_, batch, learning_rate); });
    }
    if (options_.attacker) {
      std::ranges::transform(
          start, mlp.parameters(), mlp.parameters().begin(),
          [](float from, float to) { return from + kAttackFactor * (to - from); });
    }
    return FitResult{std::move(mlp).TakeModel(),
                     std::ssize(train_.labels),
                     {{"train_loss", last_epoch.loss / static_cast<double>(train_.size())}}};
  }

  Result<Evaluation> Evaluate(const Model& global, const ScalarMap&) override {
    Mlp mlp = FEDAGG_TRY(Mlp::CopyOf(global));
    const Score score = SumOverBatches(Indices(test_.size()), kTestBatch,
                                       [&](auto batch) { return mlp.Test(test_, batch); });
    const auto count = static_cast<double>(test_.size());
    return Evaluation{score.loss / count,
                      std::ssize(test_.labels),
                      {{"accuracy", static_cast<double>(score.correct) / count}}};
  }

 private:
  TrainerOptions options_;
  Dataset train_;
  Dataset test_;
  bool has_fitted_ = false;
};

}  // namespace

Result<std::unique_ptr<Client>> MakeTrainer(const TrainerOptions& options) {
  Dataset train = FEDAGG_TRY(Dataset::Load(options.data, "train", options.shard));
  Dataset test = FEDAGG_TRY(Dataset::Load(options.data, "t10k", options.shard));
  return std::make_unique<Trainer>(options, std::move(train), std::move(test));
}

}  // namespace fedagg
