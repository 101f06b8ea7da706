#include "server/store/run_files.h"

#include "server/store/record_fields.h"

namespace fedagg {
namespace {

constexpr uint64_t kFormatVersion = 1;

json::FieldWriter WriterWithVersion() {
  json::FieldWriter writer;
  writer.Field("version", kFormatVersion);
  return writer;
}

// `fields(reader, value)` fills the value.
template <typename T>
Result<T> ParseWithVersion(std::string_view text, void (*fields)(json::FieldReader&, T&)) {
  return json::Read(text, [fields](const json::Parsed& json) -> Result<T> {
    if (json::CountOf(json.at("version")) > kFormatVersion) return Fail("a newer fedagg wrote it");
    json::FieldReader reader(json);
    T value;
    fields(reader, value);
    return value;
  });
}

}  // namespace

std::string ToJson(const RoundRecord& record, const RunMetadata& metadata) {
  json::FieldWriter writer = WriterWithVersion();
  Fields(writer, record, &metadata);
  return json::Dump(std::move(writer).Finish(), -1);
}

std::string ToJson(const EvaluationRecord& evaluation) {
  json::FieldWriter writer = WriterWithVersion();
  Fields(writer, evaluation);
  return json::Dump(std::move(writer).Finish(), -1);
}

std::string ToJson(const FleetRecord& fleet, const RunMetadata& metadata) {
  json::FieldWriter writer = WriterWithVersion();
  writer.Field("seed", metadata.seed);
  Fields(writer, fleet);
  return json::Dump(std::move(writer).Finish(), 2);
}

std::string ToJson(const RunSummary& summary) {
  json::FieldWriter writer = WriterWithVersion();
  Fields(writer, summary);
  return json::Dump(std::move(writer).Finish(), 2);
}

Result<StoredRound> ParseRound(std::string_view line) {
  return ParseWithVersion<StoredRound>(
      line, [](auto& reader, auto& stored) { Fields(reader, stored.record, &stored.metadata); });
}

Result<FleetRecord> ParseFleet(std::string_view text) {
  return ParseWithVersion<FleetRecord>(text,
                                       [](auto& reader, auto& fleet) { Fields(reader, fleet); });
}

Result<RunSummary> ParseSummary(std::string_view text) {
  return ParseWithVersion<RunSummary>(text,
                                      [](auto& reader, auto& summary) { Fields(reader, summary); });
}

}  // namespace fedagg
