#include "proto/flower/scalars.h"

#include "core/base/overloaded.h"
#include "proto/flower/limits.h"

namespace fedagg::flower {
namespace {

std::optional<Scalar> DecodeScalar(const flwr::proto::Scalar& scalar) {
  using Proto = flwr::proto::Scalar;
  switch (scalar.scalar_case()) {
    case Proto::kDouble:
      return scalar.double_();
    case Proto::kUint64:
      if (std::in_range<int64_t>(scalar.uint64())) return static_cast<int64_t>(scalar.uint64());
      return scalar.uint64();
    case Proto::kSint64:
      return scalar.sint64();
    case Proto::kBool:
      return scalar.bool_();
    case Proto::kString:
      return scalar.string();
    case Proto::kBytes:
      return Blob{scalar.bytes()};
    default:
      return std::nullopt;
  }
}

}  // namespace

void ToProto(const ScalarMap& values, ProtoMap& out) {
  for (const auto& [key, value] : values) {
    flwr::proto::Scalar& scalar = out[key];
    std::visit(Overloaded{[&](bool flag) { scalar.set_bool_(flag); },
                          [&](int64_t number) { scalar.set_sint64(number); },
                          [&](uint64_t number) { scalar.set_uint64(number); },
                          [&](double number) { scalar.set_double_(number); },
                          [&](const std::string& text) { scalar.set_string(text); },
                          [&](const Blob& blob) { scalar.set_bytes(blob.bytes); },
                          // Flower's stream has no lists, but a configuration never holds a list.
                          [&](const Numbers& list) { scalar.set_string(ToString(list)); }},
               value);
  }
}

Result<ScalarMap> FromProto(const ProtoMap& map) { return DecodeMap(map, DecodeScalar); }

}  // namespace fedagg::flower
