#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/clock.h"
#include "core/base/result.h"

namespace fedagg {

// "500ms", "90s", "1.5m", "2h" or "1d", up to a year. A bare number is seconds.
Result<Duration> ParseDuration(std::string_view text);

// "500MB" (powers of 1,000), or "4GiB" or "4Gi" (powers of 1,024), in any case. A bare number is
// bytes.
Result<uint64_t> ParseSize(std::string_view text);

std::string FormatDuration(Duration duration);
std::string FormatSize(uint64_t bytes);

}  // namespace fedagg
