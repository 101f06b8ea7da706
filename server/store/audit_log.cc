#include "server/store/audit_log.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <chrono>

#include "core/crypto/hash.h"
#include "core/io/file.h"
#include "core/json/fields.h"
#include "server/store/line_file.h"

namespace fedagg {
namespace {

constexpr uint64_t kAuditVersion = 1;

// The hash is an entry's last key. It covers the bytes of the line before this text.
constexpr std::string_view kHashKey = R"(,"hash":")";

void AuditFields(auto& io, json::MaybeConst<AuditEntry> auto& entry) {
  io.Derived("version", kAuditVersion);
  io.Field("kind", entry.kind, json::EnumName<AuditEntry::Kind, AuditEntry::kKindNames>());
  io.Field("time", entry.time);
  const auto unless_empty = [&](const char* key, auto& value) {
    io.FieldIf(!value.empty(), key, value);
  };
  unless_empty("program", entry.program);
  unless_empty("configuration", entry.configuration.given);
  unless_empty("defaults", entry.configuration.defaults);
  unless_empty("lines", entry.lines);
  unless_empty("earlier", entry.earlier);
  unless_empty("file", entry.file);
  unless_empty("line_sha256", entry.line_sha256);
  io.FieldIf(entry.round.has_value(), "round", entry.round);
  unless_empty("model_sha256", entry.model_sha256);
  io.NullIfEmpty("previous", entry.previous);
}

std::string HashOfEntry(std::string_view line) {
  return crypto::Sha256(line.substr(0, line.rfind(kHashKey)));
}

}  // namespace

Result<AuditEntry> ParseAuditEntry(std::string_view line) {
  const std::string hash = HashOfEntry(line);
  if (!line.ends_with(fmt::format("{}{}\"}}", kHashKey, hash))) {
    return Fail("it does not match its hash");
  }
  return json::Read(line, [&](const json::Parsed& json) -> Result<AuditEntry> {
    if (json::CountOf(json.at("version")) > kAuditVersion) return Fail("a newer fedagg wrote it");
    json::FieldReader reader(json);
    AuditEntry entry{.hash = hash};
    AuditFields(reader, entry);
    return entry;
  });
}

// The log goes on from a damaged entry too. The damage stays there for an auditor to find.
Status AuditLog::Start(AuditEntry start) {
  FEDAGG_TRY(KeepWholeLines(folder_ / kAuditFile));
  std::string last_line;
  FEDAGG_TRY(ForEachLine(folder_ / kAuditFile, [&](std::string_view line) {
    last_line = line;
    return Status();
  }));
  for (const char* file : kAuditedFiles) {
    start.lines[file] = FEDAGG_TRY(KeepWholeLines(folder_ / file));
  }
  last_hash_ = last_line.empty() ? "" : HashOfEntry(last_line);
  if (last_hash_.empty()) start.earlier = FEDAGG_TRY(HashEarlierFiles());
  start.kind = AuditEntry::Kind::kStart;
  start.program = "fedagg " FEDAGG_VERSION;
  return Append(std::move(start));
}

Result<std::map<std::string, std::string>> AuditLog::HashEarlierFiles() const {
  std::vector<std::filesystem::path> files = ListNumberedModels(folder_);
  files.insert(files.end(), kAuditedFiles.begin(), kAuditedFiles.end());
  files.emplace_back(kBestModelFile);
  std::map<std::string, std::string> hashes;
  for (const std::filesystem::path& file : files) {
    if (Exists(folder_ / file)) hashes[file] = FEDAGG_TRY(crypto::Sha256OfFile(folder_ / file));
  }
  return hashes;
}

Status AuditLog::Append(AuditEntry entry) {
  entry.time = UtcNow();
  entry.previous = last_hash_;
  json::FieldWriter writer;
  AuditFields(writer, std::as_const(entry));
  std::string line = json::Dump(std::move(writer).Finish(), -1);
  line.erase(line.rfind('}'));
  const std::string hash = crypto::Sha256(line);
  line += fmt::format("{}{}\"}}\n", kHashKey, hash);
  FEDAGG_TRY(File::Append(folder_ / kAuditFile, AsBytes(line)));
  last_hash_ = hash;
  is_open_ = entry.kind != AuditEntry::Kind::kEnd;
  return {};
}

Status AuditLog::AppendLine(const char* file, std::string_view line, AuditEntry entry) {
  entry.kind = AuditEntry::Kind::kLine;
  entry.file = file;
  entry.line_sha256 = crypto::Sha256(line);
  FEDAGG_TRY(Append(std::move(entry)));
  return File::Append(folder_ / file, AsBytes(line));
}

std::vector<std::filesystem::path> ListNumberedModels(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::vector<fs::path> models;
  for (const auto& [subfolder, suffix] : {std::pair(kCheckpointsFolder, ".model.safetensors"),
                                          std::pair(kSavedFolder, ".safetensors")}) {
    std::error_code error;
    for (fs::directory_iterator file(folder / subfolder, error), end; !error && file != end;
         file.increment(error)) {
      const std::string name = file->path().filename();
      const size_t digits = name.find_first_not_of("0123456789");
      if (digits > 0 && digits < 20 && name.substr(digits) == suffix) {
        models.push_back(fs::path(subfolder) / name);
      }
    }
  }
  std::ranges::sort(models);
  return models;
}

std::string UtcNow() {
  using std::chrono::system_clock;
  const auto now = std::chrono::floor<std::chrono::milliseconds>(system_clock::now());
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(system_clock::to_time_t(now)),
                     now.time_since_epoch().count() % 1000);
}

}  // namespace fedagg
