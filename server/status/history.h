#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/status/client_curves.h"
#include "server/status/round_reader.h"

namespace fedagg {

// A record of rounds.jsonl, without the details about single clients.
struct AttemptSummary {
  size_t index;  // The record's position in the file, from 0.
  uint64_t round;
  uint64_t attempt;
  std::optional<std::string> failure;
  size_t selected;
  size_t accepted;
  PhaseSeconds seconds;
  std::map<std::string, double> figures;

  // Where the record's line is in the file, in bytes.
  uint64_t offset;
  size_t size;
};

// A client was refused, excluded or outlying in one attempt.
struct Incident {
  size_t index;  // As in AttemptSummary.
  uint64_t round;
  std::string_view kind;  // "refused", "excluded" or "outlying".
  std::string reason;
  std::optional<double> score;
};

// What the records of all attempts say about one client.
struct ClientIncidents {
  size_t refused = 0;   // Fits and evaluations that had no usable answer, by the client's fault.
  size_t excluded = 0;  // Updates that the rule did not keep.
  size_t outlying = 0;  // Updates that were not excluded, but scored far above the others.
  std::optional<double> relative_score;  // The latest score, divided by that round's median.
  std::optional<Incident> last;
  std::optional<double> share;  // The share of the weight, in the last round that took its update.
  std::optional<std::string> passed_over;  // Why the last attempt did not select the client.
};

// Reads and summarises a rounds.jsonl, while a server may be appending to it. The status of a live
// run and of a finished run both come from this file, so a run that nobody watches does no extra
// work. It is not thread-safe.
class RoundHistory {
 public:
  static constexpr size_t kMaxAttempts = 20'000;
  // The most metrics that a summary takes from each source: evaluation, server and fit.
  static constexpr size_t kMaxFigures = 12;
  // An update is outlying if its relative score is at least this.
  static constexpr double kOutlierThreshold = 10;

  explicit RoundHistory(std::filesystem::path path) : reader_(std::move(path)) {}

  // Reads the lines that were added since the last call, as RoundReader does.
  Status ReadNewLines();

  // The number of records that have been read.
  size_t size() const { return attempts_.empty() ? 0 : attempts_.back().index + 1; }

  // The last kMaxAttempts attempts, oldest first.
  const std::deque<AttemptSummary>& attempts() const { return attempts_; }

  // By client name.
  const std::map<std::string, ClientIncidents, std::less<>>& incidents() const {
    return incidents_;
  }

  const ClientCurves& client_curves() const { return client_curves_; }

  // The last round that succeeded.
  uint64_t round() const { return round_; }

  // Problems with that round's model: every evaluation failed, or one client had nearly all the
  // weight.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // These two come from the last record.
  const std::optional<Best>& best() const { return best_; }
  const RunMetadata& metadata() const { return metadata_; }

  // Reads the line of the attempt with this index, without its private parts. The attempt must be
  // among attempts().
  Result<std::string> ReadRecord(size_t index) const;

 private:
  void Add(StoredRound stored, uint64_t offset, size_t size);
  void CountIncidents(const RoundRecord& record);

  RoundReader reader_;
  ClientCurves client_curves_;
  std::deque<AttemptSummary> attempts_;
  std::map<std::string, ClientIncidents, std::less<>> incidents_;
  uint64_t round_ = 0;
  std::optional<Best> best_;
  std::vector<std::string> warnings_;
  RunMetadata metadata_;
};

}  // namespace fedagg
