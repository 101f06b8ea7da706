#pragma once

#include <map>
#include <vector>

#include "core/aggregate/pipeline.h"
#include "core/aggregate/raw_round.h"
#include "core/backend/backend.h"
#include "core/base/buffer.h"
#include "core/update/infinity_mask.h"

namespace fedagg {

// A RawRound in the form that kernels accept. It does for the caller's memory what UploadSink does
// for an upload: it converts floats, sets the model's infinities aside, and checks the opaque
// tensors. It never writes to the caller's memory, so it copies each tensor that must change.
class PreparedRound {
 public:
  // `raw` and `backend` must outlive the result. Floats may be in the memory of the back end's
  // device.
  static Result<PreparedRound> Make(const RawRound& raw, Backend& backend);

  // The prepared round. Its `on_device` has one flag for each tensor.
  const RawRound& round() const { return round_; }

  // The reason why an update cannot be used, by the update's position. This does not cover NaNs and
  // infinities, which the caller must search for.
  const std::map<size_t, std::string>& faults() const { return faults_; }

  // For a round without a reference. Treats the infinities that most updates share as the model's
  // own, and sets them aside.
  Status SetAsideSharedInfinities();

  // Writes the values that were set aside back into `out`, the aggregate of the chosen updates.
  Status RestoreInfinities(std::span<const size_t> chosen, const Pipeline& pipeline,
                           std::span<std::byte* const> out);

  // `tensors` is the reference or an update of round(), and must outlive the reader.
  TensorReader ReaderOf(const TensorData& tensors);

 private:
  struct Masked {
    InfinityMask mask;
    std::vector<std::vector<double>> extracted;  // By update.
  };

  PreparedRound(const RawRound& raw, Backend& backend) : round_(raw), backend_(&backend) {}

  Status Copy(DType dtype, const std::byte* from, size_t size, std::byte* to);
  Result<Buffer> CopyToHost(DType dtype, const std::byte* from, size_t size);
  Result<std::vector<std::vector<std::byte>>> CopyStartsOfVectors(const TensorData& tensors);
  // Copies the tensor to the host and points `start` at the copy. Returns the copy.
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
