#pragma once

#include <ostream>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/base/result.h"

namespace fedagg {

template <typename T>
void PrintTo(const Result<T>& result, std::ostream* out) {
  *out << (result.ok() ? "success" : "the error \"" + result.error().message + "\"");
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
MATCHER(IsOk, "") { return arg.ok(); }

MATCHER_P(FailsWith, text, "") {
  return !arg.ok() && arg.error().message.find(text) != std::string::npos;
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace fedagg
