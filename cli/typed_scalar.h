#pragma once

#include <string_view>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg::cli {

// Gives the VALUE of a KEY=VALUE setting its type, as YAML 1.2 does: true, 3, 1e-3, or text. A
// value in quotes, such as "3", is text. Fails for an unquoted value that would probably get a type
// that the user did not mean, such as no, 10_000 or 0,05.
Result<Scalar> TypedScalar(std::string_view text);

}  // namespace fedagg::cli
