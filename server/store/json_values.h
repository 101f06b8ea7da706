#pragma once

#include <map>
#include <string>

#include "core/json/json.h"
#include "server/coordinator/records.h"

// Records as JSON values, for code that puts them into a larger document. The shapes are those of
// record_fields.h.
namespace fedagg::json {

double RoundToMicrosecond(double seconds);

// A number that is not finite becomes "NaN", "Infinity" or "-Infinity".
Json Encode(double value);
Json Encode(const std::map<std::string, double>& values);

Json Encode(const ClientRecords& clients);
Json Encode(const PhaseSeconds& seconds);

// Has the keys of a line of rounds.jsonl, without the version and the run's metadata.
Json Encode(const RoundRecord& record);

// These throw if `json` has another shape, so call them within json::Read.
void Decode(const Parsed& json, ScalarMap& values);
void Decode(const Parsed& json, std::map<std::string, double>& values);

}  // namespace fedagg::json
