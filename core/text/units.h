#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/clock.h"
#include "core/base/result.h"

namespace fedagg {

// Parses a duration of up to a year, such as "500ms", "90s", "1.5m", "2h" or "1d". A number without
// a unit means seconds.
Result<Duration> ParseDuration(std::string_view text);

// Parses a size such as "500MB" (powers of 1,000), or "4GiB" or "4Gi" (powers of 1,024). The unit
// may be in upper or lower case. A number without a unit means bytes.
Result<uint64_t> ParseSize(std::string_view text);

// These round to one decimal place, as in "1.5m" and "1.5 KiB".
std::string FormatDuration(Duration duration);
std::string FormatSize(uint64_t bytes);

}  // namespace fedagg
