#include "server/store/evaluate_output.h"

#include "core/text/text.h"
#include "server/store/json_values.h"

namespace fedagg {
namespace {

// Fails only if `text` is over the limits. Text that is not JSON gives a discarded value.
Result<json::Parsed> ParseMetrics(std::string_view text) {
  text = FEDAGG_TRY(WithinJsonLimits(text, {.entries = 65536}));
  return json::Parsed::parse(text, nullptr, false);
}

}  // namespace

Result<ScalarMap> MetricsFromJson(std::string_view output) {
  std::string_view text = Trim(output);
  auto object = ParseMetrics(text);
  if (!object.ok() || object->is_discarded()) {
    text = Trim(text.substr(text.rfind('\n') + 1));
    object = FEDAGG_TRY(ParseMetrics(text).In("its output"));
  }
  if (!object->is_object()) {
    const bool has_nan = text.find("NaN") != std::string_view::npos;
    return Fail("its output does not end in a JSON object{}: '{}'",
                has_nan ? ", which cannot hold NaN" : "", Truncate(text, 100));
  }
  for (const auto& [key, value] : object->items()) {
    if (value.is_primitive() && !value.is_null()) continue;
    return Fail("its '{}' is not a number, a string or a boolean", Truncate(key, 100));
  }
  ScalarMap metrics;
  json::Decode(*object, metrics);
  return metrics;
}

}  // namespace fedagg
