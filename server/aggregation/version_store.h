#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// Keeps the global models that clients may need for longer than one round. In asynchronous rounds,
// each client at work needs the version that it was sent. Versions stay in memory up to a limit,
// and the others go to nameless files. All calls come from one thread.
class VersionStore {
 public:
  VersionStore(size_t max_bytes_in_memory, std::filesystem::path spill_folder)
      : max_bytes_in_memory_(max_bytes_in_memory), spill_folder_(std::move(spill_folder)) {}

  // Returns `model`, or a spilled copy of it. Either is freed with its last handle, on any thread.
  Result<SealedModel> Keep(const SealedModel& model);

  // Like Keep, but the result is always addressable, so that it can be sent. If the address space
  // is limited, the model therefore stays in memory.
  Result<SealedModel> KeepAddressable(const SealedModel& model);

 private:
  size_t max_bytes_in_memory_;
  std::filesystem::path spill_folder_;
  std::vector<std::weak_ptr<const Model>> in_memory_;
  std::vector<std::weak_ptr<const Model>> spilled_;
};

}  // namespace fedagg
