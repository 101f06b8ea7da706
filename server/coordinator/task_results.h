#pragma once

#include <cstdint>

#include "server/coordinator/messages.h"

namespace fedagg {

// The most examples that one answer may claim; up to here a double counts exactly.
inline constexpr int64_t kMaxExamples = int64_t{1} << 53;

// The contribution in an answer to a fit or evaluate task, or why it does not count.
Result<ClientResult> Examine(TaskKind kind, const Answer& answer, double seconds);

// Why an answer is no TaskResponse.
std::string WhyUnusable(TaskKind kind, const Answer& answer);

// How a task ends whose answer does not count.
TaskEnd EndOfUnusable(const Answer& answer);

bool HasExamples(const TaskResults& tally);

// Sorts the rejections and works out the means.
void Complete(TaskResults& tally);

// Gives each accepted update its share of the weight. Some update must have examples.
void NoteShares(TaskResults& tally, double weight_cap);

}  // namespace fedagg
