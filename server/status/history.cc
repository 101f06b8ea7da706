#include "server/status/history.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "server/coordinator/round_queries.h"
#include "server/observe/report.h"
#include "server/selection/smallest.h"
#include "server/status/figures.h"

namespace fedagg {
namespace {

// For an even count this is the lower middle score, so that one attacker among two clients still
// stands out.
double MedianScore(const std::map<std::string, double>& scores) {
  std::vector<double> values;
  values.reserve(scores.size());
  for (const auto& [name, score] : scores) values.push_back(std::isnan(score) ? INFINITY : score);
  return scores.empty() ? 0 : NthSmallest(std::move(values), (scores.size() - 1) / 2);
}

std::vector<std::string> WarningsOf(const RoundRecord& record) {
  std::vector<std::string> warnings;
  if (const auto why = WhyNoEvaluation(record)) {
    warnings.push_back(
        fmt::format("every evaluation of the model of round {} failed ({})", record.round, *why));
  }
  if (const auto dominant = DominantClient(record)) {
    warnings.push_back(fmt::format("{} had {:.4g}% of the weight in round {}", dominant->first,
                                   100 * dominant->second, record.round));
  }
  return warnings;
}

// Removes what only those who can read the run folder may see: the clients' credentials, and with
// differential privacy their evaluations, which have no noise. Returns whether there was any.
bool RemovePrivateParts(RoundRecord& record) {
  bool had_any = record.privacy.has_value();
  if (record.privacy) record.evaluation = {};
  for (auto& [name, result] : record.fit.accepted) {
    had_any |= !std::exchange(result.credential, {}).empty();
  }
  return had_any;
}

}  // namespace

Status RoundHistory::ReadNewLines() {
  return reader_.ReadNewLines(std::bind_front(&RoundHistory::Add, this));
}

void RoundHistory::Add(StoredRound stored, uint64_t offset, size_t size) {
  RemovePrivateParts(stored.record);
  const RoundRecord& record = stored.record;
  CountIncidents(record);
  client_curves_.Add(record, this->size());
  attempts_.push_back({this->size(), record.round, record.attempt, record.failure,
                       record.selected.size(), record.fit.accepted.size(), record.seconds,
                       FiguresIn(record, kMaxFigures), offset, size});
  if (attempts_.size() > kMaxAttempts) attempts_.pop_front();
  if (!record.failure) {
    round_ = record.round;
    warnings_ = WarningsOf(record);
  }
  best_ = record.best;
  metadata_ = std::move(stored.metadata);
}

void RoundHistory::CountIncidents(const RoundRecord& record) {
  const auto& scores = record.rule.scores;
  const auto add_incident = [&](std::string_view name, std::string_view kind,
                                std::string reason) -> auto& {
    const auto score = scores.find(std::string(name));
    ClientIncidents& counts = incidents_[std::string(name)];
    counts.last = {size(), record.round, kind, std::move(reason),
                   score == scores.end() ? std::nullopt : std::optional(score->second)};
    return counts;
  };
  for (const TaskKind kind : {TaskKind::kEvaluate, TaskKind::kFit}) {
    const bool fit = kind == TaskKind::kFit;
    const auto ends = EndsOf(record, kind);
    for (const auto& [name, reason] : (fit ? record.fit : record.evaluation).rejected) {
      if (const auto end = ends.find(name); end != ends.end() && !IsClientsFault(end->second))
        continue;
      ++add_incident(name, "refused", fit ? reason : "evaluation: " + reason).refused;
    }
  }
  for (const auto& [name, result] : record.fit.accepted) {
    if (result.share) incidents_[name].share = result.share;
  }
  for (const std::string& name : record.selected) incidents_[name].passed_over.reset();
  for (const auto& [reason, names] : record.selection.passed_over) {
    for (const std::string& name : names) incidents_[name].passed_over = reason;
  }
  const std::vector<std::string_view> excluded = Excluded(record);
  for (const std::string_view name : excluded) {
    ++add_incident(name, "excluded", "the rule did not keep its update").excluded;
  }
  const double median = MedianScore(scores);
  for (const auto& [name, score] : scores) {
    const double relative = score == median ? 1 : score / median;
    incidents_[name].relative_score = relative;
    if (relative < kOutlierThreshold || std::ranges::binary_search(excluded, name)) continue;
    ++add_incident(name, "outlying", "its update lay far from the rest").outlying;
  }
}

Result<std::string> RoundHistory::ReadRecord(size_t index) const {
  if (index >= size() || index < attempts_.front().index)
    return Fail("there is no attempt {}", index);
  const AttemptSummary& attempt = attempts_[index - attempts_.front().index];
  std::string line(attempt.size, 0);
  std::ifstream file(reader_.path(), std::ios::binary);
  file.seekg(static_cast<std::streamoff>(attempt.offset));
  if (!file.read(line.data(), std::ssize(line)))
    return Fail("cannot read {}", reader_.path().string());
  StoredRound stored = FEDAGG_TRY(ParseRound(line));
  return RemovePrivateParts(stored.record) ? ToJson(stored.record, stored.metadata) : line;
}

}  // namespace fedagg
