#pragma once

#include <filesystem>
#include <memory>

#include "client/client.h"
#include "client/trainer/dataset.h"
#include "core/backend/learner.h"
#include "core/modules/modules.h"

namespace fedagg {

struct TrainerOptions {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  Shard shard;
  uint64_t seed = 0;
  BackendChoice backend = BackendChoice::kAuto;
  bool attacker = false;  // Sends its step reversed, and five times as long.
};

struct TrainerData {
  static Result<TrainerData> Load(const TrainerOptions& options);

  Dataset train;
  Dataset test;
};

// The reference client: trains a perceptron on its shard of Fashion-MNIST, and evaluates on its
// shard of the test set. A fit's configuration may set `learning_rate`, `batch_size` and `epochs`.
// It works on `gpu` unless that is null, or has failed under BackendChoice::kAuto.
std::unique_ptr<Client> MakeTrainer(TrainerOptions options, TrainerData data,
                                    std::unique_ptr<Learner> gpu = nullptr);

}  // namespace fedagg
