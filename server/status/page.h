#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/base/result.h"

// The status page. Either kind is one file, which a browser lets load nothing from elsewhere.
namespace fedagg {

// It asks the server that gave it.
std::string LivePage();

// It holds a status document, and as many of its attempts' records as fit, from the last.
inline constexpr size_t kMaxRecordBytesInPage = size_t{32} << 20;
Result<std::string> SavedPage(std::string_view status,
                              const std::function<Result<std::string>(size_t index)>& record);

}  // namespace fedagg
