#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/aggregate/raw_round.h"
#include "core/backend/accelerator.h"
#include "python/model_view.h"

namespace fedagg::python {

// The memory that a round reads and writes. A GPU computes only with floats, so any other array
// that is on the GPU gets a copy in host memory, and the round uses that copy.
class RoundMemory {
 public:
  // Fills in `round`: the tensors and dtypes of its updates, its reference, and `on_device`. All
  // views must match the round's schema, and must outlive this object. `reference` may be null.
  RoundMemory(std::span<const ModelView* const> updates, const ModelView* reference,
              const ModelView& out, RawRound& round);

  std::span<std::byte* const> out() const { return out_; }
  bool any_on_gpu() const { return any_on_gpu_; }

  // Fills the copies of the inputs, in one transfer.
  Status CopyInputsFrom(Accelerator& gpu) const;
  // Moves the copies of the outputs to their arrays, in one transfer.
  Status CopyOutputsTo(Accelerator& gpu) const;

 private:
  TensorData PlaceInputs(const ModelView& model);
  std::byte* TakeHostMemory(size_t size);

  std::unique_ptr<std::byte[]> host_memory_;
  size_t taken_ = 0;
  std::vector<ByteCopy> to_host_;
  std::vector<ByteCopy> to_device_;
  std::vector<std::byte*> out_;
  bool any_on_gpu_ = false;
};

}  // namespace fedagg::python
