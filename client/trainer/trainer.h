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
  bool attacker = false;  // If true, the client reverses its step and makes it five times as long.
};

struct TrainerData {
  static Result<TrainerData> Load(const TrainerOptions& options);

  Dataset train;
  Dataset test;
};

// Makes the reference client. It trains a perceptron on its shard of Fashion-MNIST, and evaluates
// on its shard of the test set. A fit's configuration may set `learning_rate`, `batch_size` and
// `epochs`.
//
// The client uses the CPU if `gpu` is null. With BackendChoice::kAuto, it also changes to the CPU
// after the GPU fails.
std::unique_ptr<Client> MakeTrainer(TrainerOptions options, TrainerData data,
                                    std::unique_ptr<Learner> gpu = nullptr);

}  // namespace fedagg
