#include "server/store/disclosure_files.h"

#include "core/json/fields.h"
#include "server/store/file_names.h"
#include "server/store/line_file.h"

namespace fedagg {
namespace {

constexpr uint64_t kDisclosureVersion = 1;

void DisclosureFields(auto& io, json::MaybeConst<LedgerEntry> auto& entry) {
  io.Field("round", entry.release.round);
  io.Field("noise_multiplier", entry.release.noise_multiplier);
  io.Field("sensitivity", entry.release.sensitivity);
  io.Field("sample_rate", entry.release.sample_rate);
  io.Field("clients", entry.release.clients);
  io.Field("epsilon", entry.epsilon);
  io.Field("delta", entry.delta);
}

void DisclosureFields(auto& io, json::MaybeConst<Unmasking> auto& unmasking) {
  io.Field("round", unmasking.round);
  io.Field("attempt", unmasking.attempt);
  io.Field("groups", unmasking.groups);
}

std::string ToDisclosureLine(const auto& value) {
  json::FieldWriter writer;
  writer.Field("version", kDisclosureVersion);
  DisclosureFields(writer, value);
  return json::Dump(std::move(writer).Finish(), -1);
}

template <typename T>
Result<T> FromDisclosureLine(std::string_view line) {
  return json::Read(line, [](const json::Parsed& json) -> Result<T> {
    if (json::CountOf(json.at("version")) > kDisclosureVersion) {
      return Fail("a newer fedagg wrote it");
    }
    json::FieldReader reader(json);
    T value;
    DisclosureFields(reader, value);
    return value;
  });
}

}  // namespace

std::string ToJson(const LedgerEntry& entry) { return ToDisclosureLine(entry); }
std::string ToJson(const Unmasking& unmasking) { return ToDisclosureLine(unmasking); }

Result<LedgerEntry> ParseLedgerEntry(std::string_view line) {
  LedgerEntry entry = FEDAGG_TRY(FromDisclosureLine<LedgerEntry>(line));
  const Release& release = entry.release;
  if (release.noise_multiplier < 1e-15 || (release.sensitivity != 1 && release.sensitivity != 2) ||
      release.sample_rate <= 0 || release.sample_rate > 1) {
    return Fail("no release has these numbers");
  }
  return entry;
}

Result<Unmasking> ParseUnmasking(std::string_view line) {
  Unmasking unmasking = FEDAGG_TRY(FromDisclosureLine<Unmasking>(line));
  for (const auto& group : unmasking.groups) {
    if (group.size() < 2) return Fail("a group has fewer than two clients");
  }
  return unmasking;
}

Result<StoredDisclosures> ReadDisclosures(const std::filesystem::path& folder, uint64_t round) {
  StoredDisclosures stored;
  const auto add_release = [&](std::string_view line) -> Status {
    stored.last_release = FEDAGG_TRY(ParseLedgerEntry(line));
    stored.disclosures.loss.Add(stored.last_release->release);
    ++stored.releases;
    return {};
  };
  const auto add_unmasking = [&](std::string_view line) -> Status {
    const Unmasking unmasking = FEDAGG_TRY(ParseUnmasking(line));
    if (unmasking.round > round) stored.disclosures.unmaskings[unmasking.round] = unmasking;
    return {};
  };
  FEDAGG_TRY(ForEachLine(folder / kLedgerFile, add_release));
  FEDAGG_TRY(ForEachLine(folder / kUnmaskedFile, add_unmasking));
  return stored;
}

}  // namespace fedagg
