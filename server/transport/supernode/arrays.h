#pragma once

#include <span>

#include "core/update/upload_sink.h"
#include "proto/fleet/incoming.h"

namespace fedagg::supernode {

// Passes the arrays of a reply through an UploadSink. `since` is as for UploadSink::Reserve.
Result<Update> ReceiveArrays(std::span<const fleet::ReceivedArray> arrays,
                             const UploadTarget& target, TimePoint since);

}  // namespace fedagg::supernode
