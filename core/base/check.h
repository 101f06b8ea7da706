#pragma once

namespace fedagg {

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace fedagg

// Aborts on a bug of ours, in every build type. Never for what a peer, file or device can cause.
#define FEDAGG_CHECK(condition) \
  ((condition) ? void() : ::fedagg::CheckFailed(#condition, __FILE__, __LINE__))
