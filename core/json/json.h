#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include <nlohmann/json.hpp>

#include "core/base/result.h"
#include "core/json/limits.h"
#include "core/text/text.h"

// Writing JSON, and reading JSON that may be damaged. Everything is in this header, because the
// base library does not link nlohmann's library.
namespace fedagg::json {

// For writing. An object keeps its keys in the order in which they were added.
using Json = nlohmann::ordered_json;

// For reading. Parsing into a Json would search each object for every new key, and would copy the
// values whenever an object grows.
using Parsed = nlohmann::json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Returns the text with a final newline. An `indent` of -1 gives one line. Bytes that are not UTF-8
// become U+FFFD, because an error message may quote any bytes.
inline std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

// Checks `text` against the default JsonLimits, parses it, and returns `decode(parsed)`, which must
// be a Result. `decode` may throw the library's exceptions or std::invalid_argument. They become
// errors.
template <typename Decoder>
std::invoke_result_t<Decoder, Parsed> Read(std::string_view text, Decoder decode) {
  text = FEDAGG_TRY(WithinJsonLimits(text));
  try {
    return decode(Parsed::parse(text));
  } catch (const Parsed::parse_error& error) {
    return Fail("it stops being JSON at byte {}", error.byte);
  } catch (const Parsed::exception& error) {
    return Error{Truncate(error.what(), 200)};
  } catch (const std::invalid_argument& error) {
    return Error{error.what()};
  }
}

// Throws std::invalid_argument unless `json` is a whole number that is not negative. The library's
// own conversion would silently round a fraction and wrap a negative number.
inline uint64_t CountOf(const Parsed& json) {
  if (!json.is_number_unsigned()) throw std::invalid_argument("a count is not a whole number");
  return json.get<uint64_t>();
}

}  // namespace fedagg::json
