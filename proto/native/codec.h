#pragma once

#include <memory>

#include "core/base/scalar.h"
#include "core/tensor/schema.h"
#include "proto/native/federation.pb.h"

// Converts values and schemas to and from the native protocol's messages.
namespace fedagg::native {

inline constexpr size_t kSessionBytes = 16;
inline constexpr int kHeartbeatsPerStall = 8;
inline constexpr const char* kAuthorizationKey = "authorization";
inline constexpr std::string_view kBearer = "Bearer ";

using ProtoMap = google::protobuf::Map<std::string, v1::Scalar>;
using ProtoTensors = google::protobuf::RepeatedPtrField<v1::Tensor>;

// Escapes the bytes if they are not UTF-8, because Protobuf's strings must be UTF-8.
std::string ToText(const std::string& bytes);

void ToProto(const ScalarMap& values, ProtoMap& out);

// Fails if the map is over the limits in proto/limits.h.
Result<ScalarMap> FromProto(const ProtoMap& map);

// Removes the largest entries until the map is within those limits. Returns the removed keys.
std::vector<std::string> DropOversized(ProtoMap& map);

void ToProto(const Schema& schema, ProtoTensors& out);
Result<std::shared_ptr<const Schema>> FromProto(const ProtoTensors& tensors,
                                                TensorOrder order = TensorOrder::kKnown);

}  // namespace fedagg::native
