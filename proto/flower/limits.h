#pragma once

#include <cstddef>

// What a Flower client may send. docs/serve.md states these to users.
namespace fedagg::flower {

// Protobuf's own limit, and that of Flower's clients.
inline constexpr size_t kMaxMessageBytes = (size_t{1} << 31) - 1;

// Everything in a message but its tensors.
inline constexpr size_t kMaxEnvelopeBytes = size_t{1} << 20;

// One map of properties or metrics.
inline constexpr size_t kMaxMapEntries = 1024;
inline constexpr size_t kMaxKeyBytes = 256;

}  // namespace fedagg::flower
