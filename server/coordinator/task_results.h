#pragma once

#include <cstdint>

#include "server/coordinator/messages.h"

namespace fedagg {

// The maximum number of examples that one answer may claim. A double is exact up to this number.
inline constexpr int64_t kMaxExamples = int64_t{1} << 53;

// Returns the result in an answer to a fit, evaluate or sync task, or why the answer is unusable.
// `seconds` is how long the client took.
Result<ClientResult> ValidateAnswer(TaskKind kind, const Answer& answer, double seconds);

// The reason to show for an answer that is an Error or NotImplemented.
std::string WhyUnusable(TaskKind kind, const Answer& answer);

// How a task ends if its answer is unusable.
TaskEnd EndOfUnusable(const Answer& answer);

// Whether any accepted result has more than 0 examples.
bool HasExamples(const TaskResults& results);

// Computes the means of the accepted results, and sorts the rejections by name.
void FinishResults(TaskResults& results);

// Turns a client's accepted update into a rejection.
void RevokeUpdate(RoundRecord& record, const std::string& name, TaskEnd end, std::string reason);

// Adds what the aggregation reports to the record of its attempt.
void ApplyOutcome(RuleOutcome outcome, RoundRecord& record);

// The weight of an update under a rule that weighs updates by their examples.
double WeightOf(const ClientResult& result, double weight_cap);

// Gives each accepted update its share of the weight. HasExamples must be true.
void ComputeShares(TaskResults& results, double weight_cap);

}  // namespace fedagg
