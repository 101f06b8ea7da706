#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor/model.h"

// Models to and from the tensors of Flower's `Parameters`, which are .npy files.
namespace fedagg::flower {

inline constexpr std::string_view kTensorType = "numpy.ndarray";

// A model of whatever was sent. Its tensors are called 0, 1, ...
Result<SealedModel> DecodeModel(std::span<const Rope> tensors);

// A model of `schema`. `reserve` is asked for memory only once every dtype and shape has matched.
Result<SealedModel> DecodeModel(std::span<const Rope> tensors, const Schema& schema,
                                const std::function<Result<std::shared_ptr<Model>>()>& reserve);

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
