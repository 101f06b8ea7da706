#pragma once

#include <functional>
#include <vector>

#include "core/compress/patch_format.h"
#include "core/tensor/tensor_views.h"

// Makes patches and applies them. The server and clients both use these, in both directions.
namespace fedagg {

// Makes the patch from `base` to `target`. `base` has the format's schema. `target` is matched to
// that schema as an update is, so it may have another order, or floats of another width.
//
// Fails if `target` does not match, or if a step is not finite. The same arguments always give the
// same bytes, on any machine.
Result<Model> EncodePatch(const PatchFormat& format, const Model& base, const TensorViews& target,
                          Rounding rounding);

// Decodes one patch as its bytes arrive. Any bytes are a valid patch, but they may give values that
// are not finite.
class PatchDecoder {
 public:
  // Receives the next bytes of a tensor of the result, which start at `offset` within that tensor.
  using Writer = std::function<void(size_t tensor, size_t offset, Rope bytes)>;

  // `base` has the values of each tensor, and only those of steps are read. They must outlive the
  // decoder. `write` gets every tensor in order, except for the frozen tensors.
  PatchDecoder(PatchFormat format, std::vector<Bytes> base, Writer write)
      : format_(std::move(format)), base_(std::move(base)), write_(std::move(write)) {}

  // Takes the next bytes, which may be split anywhere. They must not go past the patch's end.
  void Take(Rope bytes);

 private:
  void TakeBlocks(Rope bytes);

  PatchFormat format_;
  std::vector<Bytes> base_;
  Writer write_;
  size_t tensor_ = 0;
  size_t taken_ = 0;               // How many bytes of this tensor's part have arrived.
  std::vector<std::byte> blocks_;  // The last of those bytes, which are not yet decoded.
  std::vector<std::byte> values_;
};

// Copies the frozen tensors of `base` to `result`, and returns a decoder that writes the others.
// Both models must outlive the decoder.
PatchDecoder DecoderInto(Model& result, const PatchFormat& format, const Model& base);

// Returns the model that a complete patch makes from `base`.
Result<Model> ApplyPatch(const PatchFormat& format, const Model& base, const Model& patch);

}  // namespace fedagg
