#pragma once

#include <optional>
#include <vector>

#include "core/compress/patch_format.h"
#include "core/tensor/digest.h"

namespace fedagg {

// The patches with which a client that holds an earlier model can get one global model.
struct PatchSet {
  struct Patch {
    SealedModel bytes;
    // The checksum of the model that the patch applies to. Nothing if the patch has no steps, and
    // so applies to any model with the same frozen tensors.
    std::optional<uint64_t> base;
    ModelVersion version;  // The round that the patch leads to, and the checksum of `bytes`.
  };

  PatchFormat format;
  ModelChecksums checksums;  // Of the global model.
  // The latest steps, oldest first. Each leads to the base of the next, and the last leads to the
  // global model. If the model has frozen tensors, a patch without steps follows them.
  std::vector<Patch> patches;
};

}  // namespace fedagg
