#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor/model.h"
#include "core/tensor/npy.h"

// Models to and from the tensors of Flower's `Parameters`, which are .npy files.
namespace fedagg::flower {

inline constexpr std::string_view kTensorType = "numpy.ndarray";

// The tensors of a message, parsed but not copied. They are called 0, 1, ...
struct ReceivedTensors {
  static Result<ReceivedTensors> Parse(std::span<const Rope> tensors);

  std::shared_ptr<const Schema> schema;
  std::vector<NpyArray> arrays;
};

// The `Parameters` message of one model, as pieces that point into the model instead of copying it.
class EncodedModel {
 public:
  explicit EncodedModel(SealedModel model);
  EncodedModel(const EncodedModel&) = delete;
  EncodedModel& operator=(const EncodedModel&) = delete;

  std::span<const Bytes> pieces() const { return pieces_; }
  size_t size() const { return Rope(pieces_).size(); }

 private:
  SealedModel model_;
  std::vector<std::string> headers_;
  std::vector<Bytes> pieces_;
};

// Flower's stream has no chunks, so a whole model must fit in one message, beside the most that
// may come with it.
Status CheckModelFits(const SealedModel& model, size_t max_message_bytes);

}  // namespace fedagg::flower
