#pragma once

#include "core/base/result.h"
#include "core/secure/messages.h"
#include "proto/native/federation.pb.h"

// Converts the messages of secure aggregation to and from the native protocol's.
namespace fedagg::native {

// Returns nothing if the client cannot mask its steps.
std::optional<secure::ClientTerms> ClientTermsIn(const v1::Hello& hello);

v1::SecureRequest ToProto(const secure::Request& request);
v1::SecureReply ToProto(const secure::Reply& reply);

Result<secure::Request> FromProto(const v1::SecureRequest& request);

// Fails unless `reply` has the kind and the sizes of an answer to `request`. A MaskRequest has no
// such answer.
Result<secure::Reply> FromProto(const v1::SecureReply& reply, const secure::Request& request);

}  // namespace fedagg::native
