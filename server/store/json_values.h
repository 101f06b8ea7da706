#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>

#include <nlohmann/json.hpp>

#include "core/base/result.h"
#include "core/json/limits.h"
#include "core/text/text.h"
#include "server/coordinator/records.h"

// Records as JSON values and back, for the files that json.h and manifest.h write. Decoding throws
// what the library throws, and never copies a value, which may be nested to any depth.
namespace fedagg::json {

using Json = nlohmann::ordered_json;

Json Encode(double value);
Json Encode(const Numbers& list);
Json Encode(const ScalarMap& values);
Json Encode(const std::map<std::string, double>& values);
Json Encode(const std::map<std::string, ClientResult>& contributions);
Json Encode(const std::map<std::string, ClientRecord>& clients);
Json Encode(const std::vector<Rejection>& rejections);
Json Encode(const Selection& selection);
Json Encode(const PhaseSeconds& seconds);
Json Encode(const std::vector<TaskSpan>& timeline);

// The means of the metrics, those of lists among them.
Json EncodeMeans(const TaskResults& tally);

double RoundToMicrosecond(double seconds);

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// With a final newline.
std::string Dump(const Json& json, int indent);

// Unlike the ordered kind, this one neither searches nor copies as it is parsed.
using Parsed = nlohmann::json;

void DecodeMeans(const Parsed& json, TaskResults& tally);
void Decode(const Parsed& json, ScalarMap& values);
void Decode(const Parsed& json, std::map<std::string, double>& values);
void Decode(const Parsed& json, std::map<std::string, ClientResult>& contributions);
void Decode(const Parsed& json, std::map<std::string, ClientRecord>& clients);
void Decode(const Parsed& json, std::vector<Rejection>& rejections);
void Decode(const Parsed& json, Selection& selection);
void Decode(const Parsed& json, PhaseSeconds& seconds);
void Decode(const Parsed& json, std::vector<TaskSpan>& timeline);

template <typename T>
std::optional<T> Optional(const Parsed& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<T>());
}

// The enumerator of that name. Throws std::invalid_argument if there is none.
template <typename Enum>
Enum Named(const Parsed& json, std::span<const std::string_view> names) {
  const auto name = std::ranges::find(names, json.get_ref<const std::string&>());
  if (name == names.end()) throw std::invalid_argument("a name is unknown");
  return static_cast<Enum>(name - names.begin());
}

// Parses `text` for `decode`, which returns a Result, and makes an error of whatever is thrown.
template <typename Decoder>
std::invoke_result_t<Decoder, const Parsed&> Read(std::string_view text, Decoder decode) {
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

// Throws std::invalid_argument for any other kind of number.
uint64_t CountOf(const Parsed& json);

}  // namespace fedagg::json
