#pragma once

#include <filesystem>
#include <memory>

#include "client/client.h"
#include "client/trainer/dataset.h"

namespace fedagg {

struct TrainerOptions {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  Shard shard;
  bool attacker = false;  // Sends its step reversed, and five times as long.
};

// The reference client: trains an Mlp on its shard of Fashion-MNIST, and evaluates on its shard of
// the test set. A fit's configuration may set `learning_rate`, `batch_size` and `epochs`.
Result<std::unique_ptr<Client>> MakeTrainer(const TrainerOptions& options);

}  // namespace fedagg
