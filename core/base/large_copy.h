#pragma once

#include "core/base/rope.h"

namespace fedagg {

// Copies `bytes` to `out`, which has the same size and is one part of `whole_size` bytes that are
// being filled. memcpy sees only the part. If the whole is too large for the CPU cache, this writes
// past the cache, which is about a third faster.
void CopyPart(Rope bytes, std::span<std::byte> out, size_t whole_size);

}  // namespace fedagg
