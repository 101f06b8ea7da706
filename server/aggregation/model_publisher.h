#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/aggregation/aggregation_setup.h"
#include "server/aggregation/client_copy.h"
#include "server/aggregation/published_model.h"
#include "server/aggregation/version_store.h"

namespace fedagg {

// Makes the forms in which clients get each global model: the exact model, a copy for each codec,
// and the patches of those. All calls come from one thread.
class ModelPublisher {
 public:
  // A global model, with one flag of each kind for each of its tensors.
  struct Source {
    uint64_t round;
    SealedModel whole;
    SealedModel without_frozen;
    std::vector<bool> buffers;
    std::vector<bool> frozen;
  };

  // Up to `version_bytes` of the models that clients still need stay in memory.
  ModelPublisher(const AggregationSetup& setup, size_t version_bytes);
  ModelPublisher(const ModelPublisher&) = delete;

  // Prepares the next model. `resumed` is the checkpoint's state if the model is from a checkpoint.
  Status Prepare(const Source& source, const TensorViews* resumed = nullptr);

  // Adds what Prepare needs after a restart to a checkpoint's state.
  void AddToState(std::vector<TensorSpec>& specs, std::vector<Bytes>& values) const;

  // Returns the prepared model, now that it is on disk under this version.
  PublishedModel Publish(const ModelVersion& version);

 private:
  VersionStore versions_;
  std::map<Codec, ClientCopy> copies_;
  SealedModel exact_;  // These two are set from Prepare until Publish.
  SealedModel base_;
};

}  // namespace fedagg
