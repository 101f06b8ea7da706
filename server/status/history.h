#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "server/store/json.h"

namespace fedagg {

// A record of rounds.jsonl, less what it says of single clients.
struct AttemptSummary {
  size_t index;  // Among the records, from 0.
  uint64_t round;
  uint64_t attempt;
  std::optional<std::string> failure;
  size_t selected;
  size_t accepted;
  PhaseSeconds seconds;
  std::map<std::string, double> figures;

  uint64_t offset;  // Of its line.
  size_t size;
};

struct Incident {
  size_t index;
  uint64_t round;
  std::string_view kind;  // A field of ClientIncidentCounts.
  std::string reason;
  std::optional<double> score;
};

// How a client has fared, over all attempts.
struct ClientIncidentCounts {
  size_t refused = 0;   // Fits and evaluations without a usable answer, by its own doing.
  size_t excluded = 0;  // By the rule.
  size_t outlying = 0;  // Not excluded, but scored far above the rest.
  std::optional<double> relative_score;  // The latest, over its round's median.
  std::optional<Incident> last;
  std::optional<double> share;             // Of the weight, in the last round that took its update.
  std::optional<std::string> passed_over;  // Why the last attempt did not choose it.
};

// Follows a rounds.jsonl, which a server may be adding to. So a live run and a finished one are
// shown from the same source, and a run that nobody watches pays nothing.
class History {
 public:
  static constexpr size_t kMaxAttempts = 20'000;
  static constexpr size_t kMaxFigures = 12;  // From each of evaluation, the server and the fit.
  static constexpr double kOutlying = 10;    // A relative score.

  explicit History(std::filesystem::path path) : path_(std::move(path)) {}

  // Reads the lines that are new, and fails at a damaged one. A last one that has no end and does
  // not parse is being written, or was when the server died, and is left for the next call.
  Status CatchUp();

  size_t size() const { return attempts_.empty() ? 0 : attempts_.back().index + 1; }
  const std::deque<AttemptSummary>& attempts() const { return attempts_; }  // The latest.
  const std::map<std::string, ClientIncidentCounts, std::less<>>& conduct() const {
    return conduct_;
  }

  // As of the last record.
  uint64_t round() const { return round_; }
  const std::optional<Best>& best() const { return best_; }
  // What an operator must know of the last model: failed evaluations, or one client's weight.
  const std::vector<std::string>& warnings() const { return warnings_; }
  const RunMetadata& facts() const { return facts_; }

  // The line of one of those attempts.
  Result<std::string> Record(size_t index) const;

 private:
  void Add(StoredRound stored, uint64_t offset, size_t size);
  void Judge(const RoundRecord& record);

  std::filesystem::path path_;
  uint64_t offset_ = 0;
  size_t lines_ = 0;
  std::deque<AttemptSummary> attempts_;
  std::map<std::string, ClientIncidentCounts, std::less<>> conduct_;
  uint64_t round_ = 0;
  std::optional<Best> best_;
  std::vector<std::string> warnings_;
  RunMetadata facts_;
};

}  // namespace fedagg
