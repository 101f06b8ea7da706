#pragma once

#include <filesystem>
#include <optional>

#include "core/base/clock.h"
#include "server/store/run_files.h"

namespace fedagg {

// Writes the two files that hold retired clients, so that the cost of a round does not grow with
// their number.
//
// - The journal, retired.jsonl, is part of the checkpoints. A record is appended to it when the
//   client is retired. In a large fleet, the records of connected clients are appended too.
// - The list, clients.json, has every client and is for people to read. The more retired clients
//   there are, the less often it is rewritten.
//
// The coordinator keeps the retired records too. This class has its own copy for the list, so that
// the event loop never copies them and the writer thread never reads the coordinator's state.
class ClientHistory {
 public:
  ClientHistory(std::filesystem::path journal, std::filesystem::path list)
      : journal_(std::move(journal)), list_(std::move(list)) {}

  // Reads the records in the first `bytes` of a journal. Skips damaged lines, with a warning.
  static Result<ClientRecords> Load(const std::filesystem::path& journal, uint64_t bytes);

  // Truncates the journal to `bytes`. `retired` is what Load returned for those bytes.
  Status Resume(ClientRecords retired, uint64_t bytes);

  // Appends the records to the journal.
  Status Append(ClientRecords records);
  uint64_t journal_bytes() const { return journal_bytes_; }

  // Writes the list, or delays that until a later call or FlushList. `fleet` has the clients that
  // are not retired.
  Status UpdateList(FleetRecord fleet, const RunMetadata& metadata);
  Status FlushList(const RunMetadata& metadata);

 private:
  std::filesystem::path journal_;
  std::filesystem::path list_;
  ClientRecords retired_;
  uint64_t journal_bytes_ = 0;
  std::optional<FleetRecord> unwritten_fleet_;
  std::optional<TimePoint> list_written_at_;
};

}  // namespace fedagg
