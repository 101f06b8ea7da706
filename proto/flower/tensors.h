#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor/model.h"
#include "core/tensor/npy.h"

// Converts between models and the tensors in Flower's `Parameters`. Each tensor is a .npy file.
namespace fedagg::flower {

inline constexpr std::string_view kTensorType = "numpy.ndarray";

// The tensors of a message, parsed but not copied. Their names are "0", "1" and so on.
struct ReceivedTensors {
  static Result<ReceivedTensors> Parse(std::span<const Rope> tensors);

  std::shared_ptr<const Schema> schema;
  std::vector<NpyArray> arrays;
};

// The `Parameters` message of one model. Its pieces point into the model, so no value is copied.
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

// Fails unless the model fits in one message, together with the largest configuration or metrics
// that are allowed. Flower's stream cannot send a model in chunks.
Status CheckModelFits(const SealedModel& model, size_t max_message_bytes);

}  // namespace fedagg::flower
