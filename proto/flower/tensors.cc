#include "proto/flower/tensors.h"

#include "core/io/protobuf_wire.h"
#include "core/tensor/npy.h"
#include "core/text/units.h"
#include "proto/flower/limits.h"
#include "proto/flower/transport.pb.h"

namespace fedagg::flower {

using flwr::proto::Parameters;

Result<ReceivedTensors> ReceivedTensors::Parse(std::span<const Rope> tensors) {
  ReceivedTensors received;
  std::vector<TensorSpec> specs;
  for (const Rope& tensor : tensors) {
    auto array = NpyArray::Parse(tensor);
    if (!array.ok()) return Fail("tensor {}: {}", specs.size(), array.error().message);
    specs.push_back({std::to_string(specs.size()), array->type});
    received.arrays.push_back(*std::move(array));
  }
  received.schema = FEDAGG_TRY(Schema::Make(std::move(specs)));
  return received;
}

EncodedModel::EncodedModel(SealedModel model) : model_(std::move(model)) {
  const auto tensors = model_->schema().tensors();
  // The pieces point into the headers, so the headers must not move.
  headers_.reserve(tensors.size() + 1);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string npy = NpyHeader(tensors[i].type);
    const Bytes values = model_->tensor(i);
    headers_.push_back(
        wire::FieldHeader(Parameters::kTensorsFieldNumber, npy.size() + values.size()) + npy);
    pieces_.push_back(AsBytes(headers_.back()));
    if (!values.empty()) pieces_.push_back(values);
  }
  headers_.push_back(wire::FieldHeader(Parameters::kTensorTypeFieldNumber, kTensorType.size())
                         .append(kTensorType));
  pieces_.push_back(AsBytes(headers_.back()));
}

Status CheckModelFits(const SealedModel& model, size_t max_message_bytes) {
  for (const TensorSpec& tensor : model->schema().tensors()) {
    FEDAGG_TRY(CheckNpyHolds(tensor.type).In("the model does not fit Flower's stream"));
  }
  const size_t size = EncodedModel(model).size();
  if (size + kMaxEnvelopeBytes <= max_message_bytes) return {};
  if (size + kMaxEnvelopeBytes <= kMaxMessageBytes) {
    return Fail("a model of {} needs a --max-message-size of at least {}", FormatSize(size),
                size + kMaxEnvelopeBytes);
  }
  return Fail(
      "a model of {} does not fit Flower's stream, which sends it in one message of under 2 GiB: "
      "join with fedagg.start_client instead, which takes the same NumPyClient",
      FormatSize(size));
}

}  // namespace fedagg::flower
