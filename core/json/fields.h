#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/json/json.h"

// Converts structs to JSON objects and back. One list of fields serves both directions:
//
//   namespace fedagg::json {
//   void Fields(auto& io, MaybeConst<Point> auto& point) {
//     io.Field("x", point.x);
//     io.Field("weight", point.weight, AnyNumber());
//   }
//   }
//
// `io` is a FieldWriter or a FieldReader. The list gives the order of the keys. Reading ignores
// unknown keys, and throws if a value is missing or wrong, so do it within json::Read.
//
// A field may be a bool, a count, a double, a string or a struct that has a list. It may also be an
// optional, a sequence or a map of those. Any other type needs a format: a struct that has the type
// `Value` and the static functions `Encode` and `Decode`. For an optional, a sequence or a map, the
// format applies to the elements.
namespace fedagg::json {

template <typename T, typename Struct>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Struct>;

struct DefaultFormat {
  using Value = void;
};

// The format of a double that may not be finite. JSON has no such numbers, and null would not say
// which it was, so they are the strings "NaN", "Infinity" and "-Infinity".
struct AnyNumber {
  using Value = double;

  static Json Encode(double value) {
    if (std::isfinite(value)) return value;
    if (std::isnan(value)) return "NaN";
    return value > 0 ? "Infinity" : "-Infinity";
  }

  static void Decode(const Parsed& json, double& value) {
    using Limits = std::numeric_limits<double>;
    const std::string_view text =
        json.is_string() ? json.get_ref<const std::string&>() : std::string_view();
    value = text == "NaN"         ? Limits::quiet_NaN()
            : text == "Infinity"  ? Limits::infinity()
            : text == "-Infinity" ? -Limits::infinity()
                                  : json.get<double>();
  }
};

// The format of an enumerator, as its name. `Names` has the names in the enumerators' order.
template <typename Enum, const auto& Names>
struct EnumName {
  using Value = Enum;

  static Json Encode(Enum value) { return Names.at(static_cast<size_t>(value)); }

  static void Decode(const Parsed& json, Enum& value) {
    const auto name = std::ranges::find(Names, json.get_ref<const std::string&>());
    if (name == Names.end()) throw std::invalid_argument("a name is unknown");
    value = static_cast<Enum>(name - Names.begin());
  }
};

template <typename T, typename Format = DefaultFormat>
Json EncodeValue(const T& value, Format format = {});

// Adds to `value` if it is a sequence or a map. An entry replaces an older one with the same key.
template <typename T, typename Format = DefaultFormat>
void DecodeValue(const Parsed& json, T& value, Format format = {});

// Builds a JSON object from a list of fields.
class FieldWriter {
 public:
  // A key that is always present.
  template <typename Format = DefaultFormat>
  void Field(const char* key, const auto& value, Format format = {}) {
    Add(key, EncodeValue(value, format));
  }

  // A key that is absent unless `is_written`. If it is absent, a reader leaves the value unchanged.
  template <typename Format = DefaultFormat>
  void FieldIf(bool is_written, const char* key, const auto& value, Format format = {}) {
    if (is_written) Field(key, value, format);
  }

  // A string, sequence or map that is null when it is empty.
  template <typename Format = DefaultFormat>
  void NullIfEmpty(const char* key, const auto& value, Format format = {}) {
    Add(key, value.empty() ? Json() : EncodeValue(value, format));
  }

  // A value that follows from the other fields. It is for people and scripts: a reader skips it.
  template <typename Format = DefaultFormat>
  void Derived(const char* key, const auto& value, Format format = {}) {
    Field(key, value, format);
  }

  // A nested object. `fields(io)` lists its fields.
  void Object(const char* key, auto fields) {
    FieldWriter nested;
    fields(nested);
    Add(key, std::move(nested).Finish());
  }

  // A nested object that is null if `value` is empty. `fields(io, *value)` lists its fields.
  template <typename T>
  void ObjectOrNull(const char* key, const std::optional<T>& value, auto fields) {
    if (!value) return Add(key, Json());
    Object(key, [&](FieldWriter& nested) { fields(nested, *value); });
  }

  // The same, but the key is absent if `value` is empty.
  template <typename T>
  void ObjectIfAny(const char* key, const std::optional<T>& value, auto fields) {
    if (value) ObjectOrNull(key, value, fields);
  }

  Json Finish() && {
    Json::object_t object;
    object.reserve(fields_.size());
    for (auto& [key, value] : fields_) object.emplace_back(key, std::move(value));
    return object;
  }

 private:
  void Add(const char* key, Json value) {
    if (fields_.empty()) fields_.reserve(16);
    fields_.emplace_back(key, std::move(value));
  }

  // This is not a Json object, because that copies all its values whenever it grows.
  std::vector<std::pair<const char*, Json>> fields_;
};

// Fills a struct from a JSON object. Each method reads what FieldWriter's method writes.
class FieldReader {
 public:
  explicit FieldReader(const Parsed& object) : object_(object) {}

  template <typename Format = DefaultFormat>
  void Field(const char* key, auto& value, Format format = {}) const {
    DecodeValue(At(key), value, format);
  }

  template <typename Format = DefaultFormat>
  void FieldIf(bool /*is_written*/, const char* key, auto& value, Format format = {}) const {
    if (object_.contains(std::string_view(key))) Field(key, value, format);
  }

  template <typename Format = DefaultFormat>
  void NullIfEmpty(const char* key, auto& value, Format format = {}) const {
    if (!At(key).is_null()) Field(key, value, format);
  }

  void Derived(const char* /*key*/, const auto&... /*value_and_format*/) const {}

  void Object(const char* key, auto fields) const {
    FieldReader nested(At(key));
    fields(nested);
  }

  template <typename T>
  void ObjectOrNull(const char* key, std::optional<T>& value, auto fields) const {
    if (At(key).is_null()) return;
    Object(key, [&](FieldReader& nested) { fields(nested, value.emplace()); });
  }

  template <typename T>
  void ObjectIfAny(const char* key, std::optional<T>& value, auto fields) const {
    if (object_.contains(std::string_view(key))) ObjectOrNull(key, value, fields);
  }

 private:
  const Parsed& At(const char* key) const { return object_.at(key); }

  const Parsed& object_;
};

template <typename T, typename Format>
Json EncodeValue(const T& value, [[maybe_unused]] Format format) {
  if constexpr (std::same_as<T, typename Format::Value>) {
    return Format::Encode(value);
  } else if constexpr (std::is_arithmetic_v<T> || std::convertible_to<T, std::string_view>) {
    return value;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? EncodeValue(*value, format) : Json();
  } else if constexpr (requires { typename T::mapped_type; }) {
    // The keys are distinct. emplace_back skips the search that would make this loop quadratic.
    Json::object_t object;
    object.reserve(value.size());
    for (const auto& [key, element] : value) object.emplace_back(key, EncodeValue(element, format));
    return object;
  } else if constexpr (requires { value.begin(); }) {
    Json::array_t array;
    array.reserve(value.size());
    for (const auto& element : value) array.push_back(EncodeValue(element, format));
    return array;
  } else {
    FieldWriter writer;
    Fields(writer, value);
    return std::move(writer).Finish();
  }
}

template <typename T, typename Format>
void DecodeValue(const Parsed& json, T& value, [[maybe_unused]] Format format) {
  if constexpr (std::same_as<T, typename Format::Value>) {
    Format::Decode(json, value);
  } else if constexpr (std::same_as<T, bool> || std::same_as<T, double> ||
                       std::same_as<T, std::string>) {
    json.get_to(value);
  } else if constexpr (std::integral<T>) {
    const uint64_t count = CountOf(json);
    if (!std::in_range<T>(count)) throw std::invalid_argument("a count is too large");
    value = static_cast<T>(count);
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.is_null()) DecodeValue(json, value.emplace(), format);
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (const auto& [key, entry] : json.get_ref<const Parsed::object_t&>()) {
      typename T::mapped_type element{};
      DecodeValue(entry, element, format);
      value.insert_or_assign(value.end(), key, std::move(element));
    }
  } else if constexpr (requires { value.begin(); }) {
    for (const Parsed& entry : json.get_ref<const Parsed::array_t&>()) {
      typename T::value_type element{};
      DecodeValue(entry, element, format);
      value.insert(value.end(), std::move(element));
    }
  } else {
    FieldReader reader(json);
    Fields(reader, value);
  }
}

}  // namespace fedagg::json
