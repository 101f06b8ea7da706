#pragma once

#include <map>
#include <vector>

#include "core/aggregate/pipeline.h"
#include "core/aggregate/raw_round.h"
#include "core/backend/backend.h"
#include "core/base/buffer.h"
#include "core/update/infinity_mask.h"

namespace fedagg {

// A RawRound as kernels may see it. It does for the caller's memory what UploadSink does for an
// upload: it converts floats, sets the model's infinities aside, and checks the opaque tensors.
// The caller's memory is never written, so each tensor that must change is copied.
class PreparedRound {
 public:
  // `raw` and `backend` must outlive it. Floats may be in the memory of the back end's device.
  static Result<PreparedRound> Make(const RawRound& raw, Backend& backend);

  // Its `on_device` has a flag for every tensor.
  const RawRound& round() const { return round_; }

  // Why some updates cannot be used, by position. Values that are not finite are not looked for.
  const std::map<size_t, std::string>& faults() const { return faults_; }

  // For a round without a reference: the infinities that most updates share are the model's.
  Status SetAsideSharedInfinities();

  // Fills in the infinities of the aggregate of the chosen updates.
  Status RestoreInfinities(std::span<const size_t> chosen, const Pipeline& method,
                           std::span<std::byte* const> out);

  // Reads from the reference or an update of round(), which must outlive the reader.
  TensorReader ReaderOf(const TensorData& tensors);

 private:
  struct Masked {
    InfinityMask mask;
    std::vector<std::vector<double>> extracted;  // By update.
  };

  PreparedRound(const RawRound& raw, Backend& backend) : round_(raw), backend_(&backend) {}

  DType ComponentAt(size_t tensor) const {
    return ComponentOf(round_.schema.tensors()[tensor].type.dtype);
  }
  Status Copy(DType dtype, const std::byte* from, size_t size, std::byte* to);
  Result<Buffer> CopyToHost(DType dtype, const std::byte* from, size_t size);
  Result<std::vector<std::vector<std::byte>>> CopyStartsOfVectors(const TensorData& tensors);
  // Replaces `start` with a copy on the host, which may be changed.
  Result<std::span<std::byte>> MakeWritable(size_t tensor, const std::byte*& start);
  Result<bool> IsFinite(size_t tensor, const std::byte* start);

  Status Convert(size_t update);
  Status CheckOpaque(size_t tensor);
  Status SetAsideInfinitiesOfReference(size_t tensor);
  Status SetAside(size_t tensor, InfinityMask mask);

  RawRound round_;
  Backend* backend_;
  std::vector<Buffer> copies_;
  std::map<size_t, std::string> faults_;
  std::map<size_t, Masked> masked_;  // By tensor.
};

}  // namespace fedagg
