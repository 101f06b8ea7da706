#pragma once

#include <memory>

#include "core/base/scalar.h"
#include "core/tensor/schema.h"
#include "proto/native/federation.pb.h"

// Values and schemas, to and from the native protocol's messages.
namespace fedagg::native {

inline constexpr size_t kSessionBytes = 16;
inline constexpr int kHeartbeatsPerStall = 8;
inline constexpr const char* kAuthorizationKey = "authorization";
inline constexpr std::string_view kBearer = "Bearer ";

using ProtoMap = google::protobuf::Map<std::string, v1::Scalar>;
using ProtoTensors = google::protobuf::RepeatedPtrField<v1::Tensor>;

// Protobuf takes only UTF-8 for text, so other bytes are escaped.
std::string ToText(const std::string& bytes);

void ToProto(const ScalarMap& values, ProtoMap& out);

// Fails past the limits in proto/limits.h.
Result<ScalarMap> FromProto(const ProtoMap& map);

void ToProto(const Schema& schema, ProtoTensors& out);
Result<std::shared_ptr<const Schema>> FromProto(const ProtoTensors& tensors);

// Succeeds if `sent` has the dtypes and shapes of `expected`, and its names where both have one.
Status Match(const Schema& expected, const Schema& sent);

}  // namespace fedagg::native
