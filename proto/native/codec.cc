#include "proto/native/codec.h"

#include <algorithm>

#include "core/base/overloaded.h"
#include "core/base/units.h"
#include "proto/limits.h"

namespace fedagg::native {
namespace {

constexpr size_t kMaxTensorNameBytes = 256;

std::optional<Scalar> DecodeScalar(const v1::Scalar& scalar) {
  switch (scalar.value_case()) {
    case v1::Scalar::kFlag:
      return scalar.flag();
    case v1::Scalar::kInteger:
      return scalar.integer();
    case v1::Scalar::kLargeInteger:
      if (!std::in_range<int64_t>(scalar.large_integer())) return scalar.large_integer();
      return static_cast<int64_t>(scalar.large_integer());
    case v1::Scalar::kNumber:
      return scalar.number();
    case v1::Scalar::kText:
      return scalar.text();
    case v1::Scalar::kBlob:
      return Blob{scalar.blob()};
    default:
      return std::nullopt;
  }
}

}  // namespace

std::string ToText(const std::string& bytes) { return IsUtf8(bytes) ? bytes : Printable(bytes); }

void ToProto(const ScalarMap& values, ProtoMap& out) {
  for (const auto& [key, value] : values) {
    v1::Scalar& scalar = out[ToText(key)];
    std::visit(Overloaded{[&](bool flag) { scalar.set_flag(flag); },
                          [&](int64_t number) { scalar.set_integer(number); },
                          [&](uint64_t number) { scalar.set_large_integer(number); },
                          [&](double number) { scalar.set_number(number); },
                          [&](const std::string& text) { scalar.set_text(ToText(text)); },
                          [&](const Blob& blob) { scalar.set_blob(blob.bytes); }},
               value);
  }
}

Result<ScalarMap> FromProto(const ProtoMap& map) {
  size_t bytes = 0;
  for (const auto& [key, scalar] : map) bytes += key.size() + scalar.ByteSizeLong();
  if (bytes > kMaxEnvelopeBytes) {
    return Fail("{} is over the limit of {}", FormatSize(bytes), FormatSize(kMaxEnvelopeBytes));
  }
  return DecodeMap(map, DecodeScalar);
}

void ToProto(const Schema& schema, ProtoTensors& out) {
  for (const auto& [name, type] : schema.tensors()) {
    v1::Tensor& tensor = *out.Add();
    tensor.set_name(ToText(name));
    tensor.set_dtype(std::string(Info(type.dtype).safetensors));
    tensor.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  }
}

Result<std::shared_ptr<const Schema>> FromProto(const ProtoTensors& tensors) {
  if (std::cmp_greater(tensors.size(), kMaxTensors)) {
    return Fail("{} tensors are over the limit of {}", tensors.size(), kMaxTensors);
  }
  std::vector<TensorSpec> specs;
  for (const v1::Tensor& tensor : tensors) {
    const auto* info = std::ranges::find(kDTypes, tensor.dtype(), &DTypeInfo::safetensors);
    if (info == kDTypes.end()) {
      return Fail("tensor {}: dtype '{}' is not supported", specs.size(),
                  Shortened(tensor.dtype(), 16));
    }
    if (tensor.name().size() > kMaxTensorNameBytes) {
      return Fail("tensor {}: its name is over the limit of {} bytes", specs.size(),
                  kMaxTensorNameBytes);
    }
    specs.push_back({tensor.name().empty() ? std::to_string(specs.size()) : tensor.name(),
                     {info->dtype, Shape(tensor.shape().begin(), tensor.shape().end())}});
  }
  return Schema::Make(std::move(specs));
}

Status Match(const Schema& expected, const Schema& sent) {
  std::vector<TensorType> types;
  for (const TensorSpec& tensor : sent.tensors()) types.push_back(tensor.type);
  FEDAGG_TRY(expected.Match(types));
  for (size_t i = 0; i < types.size(); ++i) {
    const std::string& ours = expected.tensors()[i].name;
    const std::string& theirs = sent.tensors()[i].name;
    if (ours == theirs || ours == std::to_string(i) || theirs == std::to_string(i)) continue;
    return Fail("tensor {}: expected '{}', got '{}'", i, ours, theirs);
  }
  return {};
}

}  // namespace fedagg::native
