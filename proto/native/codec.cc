#include "proto/native/codec.h"

#include <algorithm>

#include "core/base/overloaded.h"
#include "core/text/units.h"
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
    case v1::Scalar::kNumbers:
      return Numbers(scalar.numbers().values().begin(), scalar.numbers().values().end());
    default:
      return std::nullopt;
  }
}

}  // namespace

std::string ToText(const std::string& bytes) {
  return IsUtf8(bytes) ? bytes : EscapeControl(bytes);
}

void ToProto(const ScalarMap& values, ProtoMap& out) {
  for (const auto& [key, value] : values) {
    v1::Scalar& scalar = out[ToText(key)];
    std::visit(Overloaded{[&](bool flag) { scalar.set_flag(flag); },
                          [&](int64_t number) { scalar.set_integer(number); },
                          [&](uint64_t number) { scalar.set_large_integer(number); },
                          [&](double number) { scalar.set_number(number); },
                          [&](const std::string& text) { scalar.set_text(ToText(text)); },
                          [&](const Blob& blob) { scalar.set_blob(blob.bytes); },
                          [&](const Numbers& list) {
                            scalar.mutable_numbers()->mutable_values()->Add(list.begin(),
                                                                            list.end());
                          }},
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

std::vector<std::string> DropOversized(ProtoMap& map) {
  std::vector<std::pair<size_t, std::string>> smallest_first;
  for (const auto& [key, scalar] : map)
    smallest_first.emplace_back(key.size() + scalar.ByteSizeLong(), key);
  std::ranges::sort(smallest_first);
  std::vector<std::string> dropped;
  size_t bytes = 0;
  size_t entries = 0;
  for (const auto& [size, key] : smallest_first) {
    if (key.size() <= kMaxKeyBytes && bytes + size <= kMaxEnvelopeBytes &&
        entries < kMaxMapEntries) {
      bytes += size;
      ++entries;
    } else {
      map.erase(key);
      dropped.push_back(key);
    }
  }
  return dropped;
}

void ToProto(const Schema& schema, ProtoTensors& out) {
  for (const auto& [name, type] : schema.tensors()) {
    v1::Tensor& tensor = *out.Add();
    tensor.set_name(ToText(name));
    tensor.set_dtype(std::string(Info(type.dtype).safetensors));
    tensor.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  }
}

Result<std::shared_ptr<const Schema>> FromProto(const ProtoTensors& tensors, TensorOrder order) {
  if (std::cmp_greater(tensors.size(), kMaxTensors)) {
    return Fail("{} tensors are over the limit of {}", tensors.size(), kMaxTensors);
  }
  std::vector<TensorSpec> specs;
  for (const v1::Tensor& tensor : tensors) {
    const auto* info = std::ranges::find(kDTypes, tensor.dtype(), &DTypeInfo::safetensors);
    if (info == kDTypes.end()) {
      return Fail("tensor {}: dtype '{}' is not supported", specs.size(),
                  Truncate(tensor.dtype(), 16));
    }
    if (tensor.name().size() > kMaxTensorNameBytes) {
      return Fail("tensor {}: its name is over the limit of {} bytes", specs.size(),
                  kMaxTensorNameBytes);
    }
    specs.push_back({tensor.name().empty() ? std::to_string(specs.size()) : tensor.name(),
                     {info->dtype, Shape(tensor.shape().begin(), tensor.shape().end())}});
  }
  return Schema::Make(std::move(specs), order);
}

}  // namespace fedagg::native
