#include "server/store/client_history.h"

#include <algorithm>
#include <fstream>

#include "core/io/file.h"
#include "core/log/log.h"
#include "server/store/json_values.h"

namespace fedagg {
namespace {

constexpr uint64_t kHistoryVersion = 1;
// Listing a client takes some 20 microseconds, so this keeps the listing to a few percent of a run.
constexpr Duration kPausePerRetiredClient = std::chrono::milliseconds(1);

std::string ToLine(const std::string& name, const ClientRecord& record) {
  const ClientRecords one = {{name, record}};
  return json::Dump({{"version", kHistoryVersion}, {"clients", json::Encode(one)}}, -1);
}

Status ReadLine(std::string_view line, ClientRecords& records) {
  return json::Read(line, [&](const json::Parsed& json) {
    json::Decode(json.at("clients"), records);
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
    LogWarning("{} is damaged or incomplete, so some clients that have left start a new history",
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

Status ClientHistory::Retire(ClientRecords records) {
  if (records.empty()) return {};
  std::string lines;
  for (const auto& [name, record] : records) lines += ToLine(name, record);
  FEDAGG_TRY(File::Append(journal_, AsBytes(lines)));
  journal_bytes_ += lines.size();
  for (auto& [name, record] : records) retired_.insert_or_assign(name, std::move(record));
  return {};
}

Status ClientHistory::List(FleetRecord fleet, const RunMetadata& facts) {
  unlisted_ = std::move(fleet);
  const bool is_due = !listed_at_ || retired_.size() <= unlisted_->clients.size() ||
                      Clock::now() - *listed_at_ >= std::ssize(retired_) * kPausePerRetiredClient;
  return is_due ? Flush(facts) : Status();
}

Status ClientHistory::Flush(const RunMetadata& facts) {
  if (!unlisted_) return {};
  FleetRecord whole = *std::exchange(unlisted_, std::nullopt);
  whole.clients.insert(retired_.begin(), retired_.end());
  FEDAGG_TRY(File::Replace(listing_, ToJson(whole, facts)));
  listed_at_ = Clock::now();
  return {};
}

}  // namespace fedagg
