#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/base/result.h"

// The status page and the page of `fedagg compare`. Each is one HTML file, and it tells the browser
// to load nothing from elsewhere.
namespace fedagg {

// A page that polls the server from which it was loaded.
std::string LivePage();

inline constexpr size_t kMaxRecordBytesInPage = size_t{32} << 20;

// A page that needs no server. It contains the status document `status`, and the records of the
// newest attempts, up to kMaxRecordBytesInPage. `record(index)` returns a line of rounds.jsonl.
Result<std::string> SavedPage(std::string_view status,
                              const std::function<Result<std::string>(size_t index)>& record);

// A page that needs no server, and draws the result of ComparisonJson.
std::string ComparisonPage(std::string_view comparison);

}  // namespace fedagg
