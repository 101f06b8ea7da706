#pragma once

#include <filesystem>
#include <optional>

#include "core/base/clock.h"
#include "server/store/json.h"

namespace fedagg {

// Stores the records of all clients, at a cost to each round that does not grow with the retired.
// Those are appended once to a journal, which is part of the checkpoints. The listing of everyone
// is for people to read, and is rewritten less often as the retired grow.
class ClientHistory {
 public:
  ClientHistory(std::filesystem::path journal, std::filesystem::path listing)
      : journal_(std::move(journal)), listing_(std::move(listing)) {}

  // The records in the journal's first `bytes`. A damaged line is skipped, with a warning.
  static Result<ClientRecords> Load(const std::filesystem::path& journal, uint64_t bytes);

  // Goes on from what Load gave for `bytes`, and cuts off the rest of the journal.
  Status Resume(ClientRecords retired, uint64_t bytes);

  Status Retire(ClientRecords records);
  uint64_t journal_bytes() const { return journal_bytes_; }

  // `fleet` is without the retired. The listing may lag behind until Flush.
  Status List(FleetRecord fleet, const RunMetadata& facts);
  Status Flush(const RunMetadata& facts);

 private:
  std::filesystem::path journal_;
  std::filesystem::path listing_;
  ClientRecords retired_;
  uint64_t journal_bytes_ = 0;
  std::optional<FleetRecord> unlisted_;
  std::optional<TimePoint> listed_at_;
};

}  // namespace fedagg
