#pragma once

#include "core/base/result.h"
#include "core/base/scalar.h"
#include "proto/flower/transport.pb.h"

namespace fedagg::flower {

using ProtoMap = google::protobuf::Map<std::string, flwr::proto::Scalar>;

void ToProto(const ScalarMap& values, ProtoMap& out);

// Fails if the map is over the limits in proto/limits.h.
Result<ScalarMap> FromProto(const ProtoMap& map);

}  // namespace fedagg::flower
