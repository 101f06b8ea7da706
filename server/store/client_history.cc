#include "server/store/client_history.h"

#include <algorithm>
#include <fstream>

#include "core/io/file.h"
#include "core/log/log.h"
#include "server/store/record_fields.h"

namespace fedagg {
namespace {

constexpr uint64_t kJournalVersion = 1;

// Writing one client to the list takes about 20 microseconds. With this delay between two writes,
// the list takes only a few percent of the run's time.
constexpr Duration kDelayPerRetiredClient = std::chrono::milliseconds(1);

std::string ToLine(const std::string& name, const ClientRecord& record) {
  json::FieldWriter writer;
  writer.Field("version", kJournalVersion);
  writer.Field("clients", ClientRecords{{name, record}});
  return json::Dump(std::move(writer).Finish(), -1);
}

// A record in `line` replaces an older record of the same client.
Status ReadLine(std::string_view line, ClientRecords& records) {
  return json::Read(line, [&](const json::Parsed& json) {
    json::FieldReader(json).Field("clients", records);
    return Status();
  });
}

}  // namespace

Result<ClientRecords> ClientHistory::Load(const std::filesystem::path& journal, uint64_t bytes) {
  ClientRecords records;
  std::ifstream file(journal, std::ios::binary);
  if (!file && Exists(journal)) return Fail("cannot open {}: {}", journal.string(), ErrnoText());
  uint64_t offset = 0;
  uint64_t usable_bytes = 0;
  for (std::string line; offset < bytes && std::getline(file, line); offset += line.size() + 1) {
    if (ReadLine(line, records).ok()) usable_bytes += line.size() + 1;
  }
  if (file.bad()) return Fail("cannot read {}", journal.string());
  if (usable_bytes < bytes) {
    LogWarning("{} is damaged or incomplete, so some clients start a new history",
               journal.string());
  }
  return records;
}

Status ClientHistory::Resume(ClientRecords retired, uint64_t bytes) {
  retired_ = std::move(retired);
  journal_bytes_ = 0;
  if (!Exists(journal_)) return {};
  std::error_code error;
  journal_bytes_ = std::min<uint64_t>(bytes, std::filesystem::file_size(journal_, error));
  if (!error) std::filesystem::resize_file(journal_, journal_bytes_, error);
  return error ? Fail("cannot rewind {}: {}", journal_.string(), error.message()) : Status();
}

Status ClientHistory::Append(ClientRecords records) {
  if (records.empty()) return {};
  std::string lines;
  for (const auto& [name, record] : records) lines += ToLine(name, record);
  FEDAGG_TRY(File::Append(journal_, AsBytes(lines)));
  journal_bytes_ += lines.size();
  for (auto& [name, record] : records) retired_.insert_or_assign(name, std::move(record));
  return {};
}

Status ClientHistory::UpdateList(FleetRecord fleet, const RunMetadata& metadata) {
  unwritten_fleet_ = std::move(fleet);
  const bool is_due =
      !list_written_at_ || retired_.size() <= unwritten_fleet_->clients.size() ||
      Clock::now() - *list_written_at_ >= std::ssize(retired_) * kDelayPerRetiredClient;
  return is_due ? FlushList(metadata) : Status();
}

Status ClientHistory::FlushList(const RunMetadata& metadata) {
  if (!unwritten_fleet_) return {};
  FleetRecord all_clients = *std::exchange(unwritten_fleet_, std::nullopt);
  all_clients.clients.insert(retired_.begin(), retired_.end());
  FEDAGG_TRY(File::Replace(list_, ToJson(all_clients, metadata)));
  list_written_at_ = Clock::now();
  return {};
}

}  // namespace fedagg
