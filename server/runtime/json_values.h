#pragma once

#include <string>

#include <nlohmann/json.hpp>

#include "server/coordinator/records.h"

// Records as JSON values and back, for the files that json.h and manifest.h write. Decoding throws
// what the library throws, and never copies a value, which may be nested to any depth.
namespace fedagg::json {

using Json = nlohmann::ordered_json;

Json Encode(double value);
Json Encode(const ScalarMap& values);
Json Encode(const std::map<std::string, double>& values);
Json Encode(const std::map<std::string, Contribution>& contributions);
Json Encode(const std::map<std::string, ClientRecord>& clients);
Json Encode(const std::vector<Rejection>& rejections);
Json Encode(const Selection& selection);
Json Encode(const PhaseSeconds& seconds);

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// With a final newline.
std::string Dump(const Json& json, int indent);

// Unlike the ordered kind, this one neither searches nor copies as it is parsed.
using Parsed = nlohmann::json;

void Decode(const Parsed& json, ScalarMap& values);
void Decode(const Parsed& json, std::map<std::string, double>& values);
void Decode(const Parsed& json, std::map<std::string, Contribution>& contributions);
void Decode(const Parsed& json, std::map<std::string, ClientRecord>& clients);
void Decode(const Parsed& json, std::vector<Rejection>& rejections);
void Decode(const Parsed& json, Selection& selection);
void Decode(const Parsed& json, PhaseSeconds& seconds);

// Throws std::invalid_argument for any other kind of number.
uint64_t CountOf(const Parsed& json);

}  // namespace fedagg::json
