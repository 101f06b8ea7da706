#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/compress/patch_set.h"
#include "core/tensor/tensor_views.h"
#include "server/transport/channel.h"

namespace fedagg {

// The global model as the clients of one codec hold it. Each round the copy moves by the encoded
// difference between the exact model and the copy itself. So the rounding error of one round is
// part of the next round's step, and errors do not pile up. With Codec::kNone the copy is exact.
class ClientCopy {
 public:
  // Returns the handle under which a new model or patch is kept for as long as clients need it.
  using Keep = std::function<Result<SealedModel>(SealedModel)>;

  explicit ClientCopy(Keep keep) : keep_(std::move(keep)) {}

  // Moves the copy to the exact model of the next round. `format` is that model's.
  Status Advance(uint64_t round, const SealedModel& exact, PatchFormat format);

  // Call it in place of the first Advance of a resumed run. `stored` is the checkpoint's state. If
  // that has no copy for this codec, the copy starts as the exact model.
  Status Resume(uint64_t round, const SealedModel& exact, PatchFormat format,
                const TensorViews& stored);

  // Adds the tensors in which the copy differs from the exact model to a checkpoint's state.
  void AddToState(std::vector<TensorSpec>& specs, std::vector<Bytes>& values) const;

  // Returns the copy and its patches.
  GlobalModel ForClients(uint64_t exact_digest) const;

 private:
  Status TakeStep(const Model& exact, const PatchFormat& format,
                  std::vector<PatchSet::Patch>& steps);
  Status Offer(PatchFormat format, std::vector<PatchSet::Patch> steps);
  Result<PatchSet::Patch> KeepPatch(Model bytes, std::optional<uint64_t> base) const;

  Keep keep_;
  uint64_t round_ = 0;
  SealedModel values_;
  std::shared_ptr<const PatchSet> patches_;
};

}  // namespace fedagg
