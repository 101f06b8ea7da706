#include "proto/fleet/values.h"

#include "core/base/overloaded.h"
#include "core/json/json.h"
#include "proto/limits.h"

namespace fedagg::fleet {
namespace {

// A setting is never a list of numbers, so that alternative sets nothing.
void SetScalar(const Scalar& scalar, auto& value) {
  std::visit(
      Overloaded{[&](bool flag) { value.set_flag(flag); },
                 [&](int64_t integer) { value.set_integer(integer); },
                 [&](uint64_t integer) { value.set_large_integer(integer); },
                 [&](double number) { value.set_number(number); },
                 [&](const std::string& text) { value.set_text(text); },
                 [&](const Blob& blob) { value.set_blob(blob.bytes); }, [](const Numbers&) {}},
      scalar);
}

// The entries of one of Flower's lists all have the same type. Otherwise this throws.
void SetList(const json::Parsed& list, RecordValue& value) {
  value.mutable_integers();  // For an empty list.
  for (const json::Parsed& entry : list) {
    if (list[0].is_boolean()) {
      value.mutable_flags()->add_values(entry.get<bool>());
    } else if (list[0].is_string()) {
      value.mutable_texts()->add_values(entry.get<std::string>());
    } else if (!entry.is_number() || entry.is_number_float() != list[0].is_number_float()) {
      throw std::invalid_argument("a list mixes types");
    } else if (entry.is_number_float()) {
      value.mutable_numbers()->add_values(entry.get<double>());
    } else {
      value.mutable_integers()->add_values(entry.get<int64_t>());
    }
  }
}

Numbers ToNumbers(const auto& list) { return {list.values().begin(), list.values().end()}; }

std::optional<Scalar> ToScalar(const RecordValue& value) {
  switch (value.value_case()) {
    case RecordValue::kNumber:
      return value.number();
    case RecordValue::kInteger:
      return int64_t{value.integer()};
    case RecordValue::kLargeInteger:
      if (value.large_integer() <= INT64_MAX) return static_cast<int64_t>(value.large_integer());
      return uint64_t{value.large_integer()};
    case RecordValue::kFlag:
      return value.flag();
    case RecordValue::kText:
      return value.text();
    case RecordValue::kBlob:
      return Blob{value.blob()};
    case RecordValue::kNumbers:
      return ToNumbers(value.numbers());
    case RecordValue::kIntegers:
      return ToNumbers(value.integers());
    case RecordValue::kLargeIntegers:
      return ToNumbers(value.large_integers());
    default:
      return std::nullopt;
  }
}

}  // namespace

Result<Record> ToRecord(const ScalarMap& scalars, std::string_view lists) {
  Record record;
  const auto add = [&](const std::string& key) -> RecordValue& {
    Record::Item& item = *record.add_items();
    item.set_key(key);
    return *item.mutable_value();
  };
  for (const auto& [key, scalar] : scalars) SetScalar(scalar, add(key));
  if (lists.empty()) return record;
  return json::Read(lists, [&](const json::Parsed& json) -> Result<Record> {
    for (const auto& [key, list] : json.items()) {
      if (!scalars.contains(key)) SetList(list, add(key));
    }
    return std::move(record);
  });
}

Result<ScalarMap> FromRecord(const Record& record) {
  std::vector<std::pair<std::string, Scalar>> entries;
  for (const Record::Item& item : record.items()) {
    if (auto scalar = ToScalar(item.value())) entries.emplace_back(item.key(), *std::move(scalar));
  }
  return DecodeMap(entries, [](const Scalar& scalar) { return std::optional(scalar); });
}

void SetOverrides(const ScalarMap& config, Run& run) {
  for (const auto& [key, scalar] : config) SetScalar(scalar, (*run.mutable_override_config())[key]);
}

}  // namespace fedagg::fleet
