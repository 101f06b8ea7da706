#pragma once

#include <string_view>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg::cli {

// Types the VALUE of a KEY=VALUE setting as YAML 1.2 does: true, 3, 1e-3, text, or "3" in quotes
// for text. Fails for an unquoted value that may be meant as another type than it would get, such
// as no, 10_000 or 0,05.
Result<Scalar> TypedScalar(std::string_view text);

}  // namespace fedagg::cli
