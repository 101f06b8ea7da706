#include "proto/flower/tensors.h"

#include "core/base/units.h"
#include "core/tensor/npy.h"
#include "proto/flower/limits.h"
#include "proto/flower/transport.pb.h"
#include "proto/wire.h"

namespace fedagg::flower {
namespace {

using flwr::proto::Parameters;

Result<std::vector<NpyArray>> ParseAll(std::span<const Rope> tensors) {
  std::vector<NpyArray> arrays;
  for (const Rope& tensor : tensors) {
    auto array = NpyArray::Parse(tensor);
    if (!array.ok()) return Fail("tensor {}: {}", arrays.size(), array.error().message);
    arrays.push_back(*std::move(array));
  }
  return arrays;
}

Result<SealedModel> Fill(std::shared_ptr<Model> model, std::span<const NpyArray> arrays) {
  for (size_t i = 0; i < arrays.size(); ++i) FEDAGG_TRY(arrays[i].CopyTo(model->tensor(i)));
  return Seal(std::move(model));
}

}  // namespace

Result<SealedModel> DecodeModel(std::span<const Rope> tensors) {
  const std::vector<NpyArray> arrays = FEDAGG_TRY(ParseAll(tensors));
  std::vector<TensorSpec> specs;
  specs.reserve(arrays.size());
  for (const NpyArray& array : arrays) specs.push_back({std::to_string(specs.size()), array.type});
  auto schema = FEDAGG_TRY(Schema::Make(std::move(specs)));
  return Fill(std::make_shared<Model>(FEDAGG_TRY(Model::Allocate(std::move(schema)))), arrays);
}

Result<SealedModel> DecodeModel(std::span<const Rope> tensors, const Schema& schema,
                                const std::function<Result<std::shared_ptr<Model>>()>& reserve) {
  const std::vector<NpyArray> arrays = FEDAGG_TRY(ParseAll(tensors));
  std::vector<TensorType> types;
  types.reserve(arrays.size());
  for (const NpyArray& array : arrays) types.push_back(array.type);
  FEDAGG_TRY(schema.Match(types));
  return Fill(FEDAGG_TRY(reserve()), arrays);
}

EncodedModel::EncodedModel(SealedModel model) : model_(std::move(model)) {
  const auto tensors = model_->schema().tensors();
  headers_.reserve(tensors.size() + 1);  // The pieces point into them, so they must not move.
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
