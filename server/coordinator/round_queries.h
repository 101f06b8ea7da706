#pragma once

#include <map>
#include <string_view>

#include "server/coordinator/records.h"

// Questions about single clients that a RoundRecord can answer. Views and pointers in the results
// point into the record.
namespace fedagg {

// For each client, how its last task of this kind ended.
inline std::map<std::string_view, TaskEnd> EndsOf(const RoundRecord& record, TaskKind kind) {
  std::map<std::string_view, TaskEnd> ends;
  for (const TaskSpan& span : record.timeline) {
    if (span.kind == kind) ends[span.client] = span.end;
  }
  return ends;
}

inline bool IsClientsFault(TaskEnd end) {
  return end != TaskEnd::kUnimplemented && end != TaskEnd::kOutrun && end != TaskEnd::kStopped;
}

// The clients that tried to evaluate the round's model and gave no usable loss.
inline std::vector<const Rejection*> FailedEvaluations(const RoundRecord& record) {
  std::vector<const Rejection*> failed;
  if (record.evaluation.rejected.empty()) return failed;
  const auto ends = EndsOf(record, TaskKind::kEvaluate);
  for (const Rejection& rejection : record.evaluation.rejected) {
    const auto end = ends.find(rejection.client);
    if (end == ends.end() || IsClientsFault(end->second)) failed.push_back(&rejection);
  }
  return failed;
}

// If every evaluation of the round's model failed, returns the cause of the first failure.
inline std::optional<std::string> WhyNoEvaluation(const RoundRecord& record) {
  if (!record.evaluation.accepted.empty()) return std::nullopt;
  if (const auto failed = FailedEvaluations(record); !failed.empty()) {
    return failed.front()->client + ": " + failed.front()->reason;
  }
  if (record.server && record.server->failure) return "on the server: " + *record.server->failure;
  return std::nullopt;
}

// If a round has several updates and one client has nearly all the weight, returns that client and
// its share.
inline std::optional<std::pair<std::string, double>> DominantClient(const RoundRecord& record) {
  constexpr double kDominantShare = 0.9;
  for (const auto& [name, result] : record.fit.accepted) {
    if (result.share >= kDominantShare && record.fit.accepted.size() > 1) {
      return std::pair(name, *result.share);
    }
  }
  return std::nullopt;
}

// The clients whose update was accepted, but not kept by a rule that chooses among updates.
inline std::vector<std::string_view> Excluded(const RoundRecord& record) {
  std::vector<std::string_view> excluded;
  const std::set<std::string_view> kept(record.rule.kept.begin(), record.rule.kept.end());
  for (const auto& [name, result] : record.fit.accepted) {
    if (!kept.empty() && !kept.contains(name)) excluded.push_back(name);
  }
  return excluded;
}

}  // namespace fedagg
