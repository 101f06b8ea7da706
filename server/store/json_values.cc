#include "server/store/json_values.h"

#include <cmath>
#include <stdexcept>

#include "core/base/overloaded.h"
#include "core/text/text.h"
#include "server/store/record_fields.h"

namespace fedagg::json {
namespace {

Blob DecodeBlob(const Parsed& json) {
  const std::string_view hex = json.at("hex").get_ref<const std::string&>();
  Blob blob;
  for (size_t i = 0; i < hex.size(); i += 2) {
    const auto byte = ParseNumber<uint8_t>(hex.substr(i, 2), 16);
    if (!byte) throw std::invalid_argument("bytes are not hexadecimal");
    blob.bytes += static_cast<char>(*byte);
  }
  return blob;
}

}  // namespace

// Only a damaged file has a time that is too large to round without overflow or a change.
double RoundToMicrosecond(double seconds) {
  return std::abs(seconds) < 1e9 ? std::round(seconds * 1e6) / 1e6 : seconds;
}

Json RoundedSeconds::Encode(double seconds) { return RoundToMicrosecond(seconds); }

void RoundedSeconds::Decode(const Parsed& json, double& seconds) {
  seconds = RoundToMicrosecond(json.get<double>());
}

Json NonNegative::Encode(double value) { return value; }

void NonNegative::Decode(const Parsed& json, double& value) {
  value = json.get<double>();
  if (value < 0) throw std::invalid_argument("an amount is negative");
}

Json AnyScalar::Encode(const Scalar& scalar) {
  return std::visit(Overloaded{[](double value) { return AnyNumber::Encode(value); },
                               [](const Blob& blob) { return Json{{"hex", Hex(blob.bytes)}}; },
                               [](const Numbers& list) { return EncodeValue(list, AnyNumber()); },
                               [](const auto& value) { return Json(value); }},
                    scalar);
}

void AnyScalar::Decode(const Parsed& json, Scalar& scalar) {
  if (json.is_boolean()) {
    scalar = json.get<bool>();
  } else if (json.is_string()) {
    scalar = json.get<std::string>();
  } else if (json.is_number_float()) {
    scalar = json.get<double>();
  } else if (json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>())) {
    scalar = json.get<uint64_t>();
  } else if (json.is_number()) {
    scalar = json.get<int64_t>();
  } else if (json.is_array()) {
    DecodeValue(json, scalar.emplace<Numbers>(), AnyNumber());
  } else {
    scalar = DecodeBlob(json);
  }
}

Json MetricMeans::Encode(const TaskResults& results) {
  Json means = EncodeValue(results.metrics, AnyNumber());
  for (const auto& [key, list] : results.lists) means[key] = EncodeValue(list, AnyNumber());
  return means;
}

void MetricMeans::Decode(const Parsed& json, TaskResults& results) {
  for (const auto& [key, value] : json.get_ref<const Parsed::object_t&>()) {
    if (value.is_array()) {
      DecodeValue(value, results.lists[key], AnyNumber());
    } else {
      AnyNumber::Decode(value, results.metrics[key]);
    }
  }
}

Json Encode(double value) { return AnyNumber::Encode(value); }

Json Encode(const std::map<std::string, double>& values) {
  return EncodeValue(values, AnyNumber());
}

Json Encode(const ClientRecords& clients) { return EncodeValue(clients); }

Json Encode(const PhaseSeconds& seconds) { return EncodeValue(seconds); }

Json Encode(const RoundRecord& record) { return EncodeValue(record); }

void Decode(const Parsed& json, ScalarMap& values) { DecodeValue(json, values, AnyScalar()); }

void Decode(const Parsed& json, std::map<std::string, double>& values) {
  DecodeValue(json, values, AnyNumber());
}

}  // namespace fedagg::json
