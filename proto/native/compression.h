#pragma once

#include "core/compress/patch_set.h"
#include "proto/native/federation.pb.h"

// Converts the description of a model's patches to and from the native protocol's messages.
namespace fedagg::native {

void ToProto(const PatchSet& patches, v1::Compression& out);

// Fails if the message does not fit `schema`, or has a codec or a coding that is unknown.
Result<PatchFormat> FromProto(const v1::Compression& compression,
                              std::shared_ptr<const Schema> schema);

// Returns the schema of the bytes that `fetch` asks for: the model's, or that of a patch.
Result<std::shared_ptr<const Schema>> SchemaOfFetch(const v1::Fetch& fetch,
                                                    const v1::GlobalModel& model);

}  // namespace fedagg::native
