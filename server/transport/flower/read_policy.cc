#include "server/transport/flower/read_policy.h"

#include <algorithm>

#include "core/update/match.h"

namespace fedagg::flower {

std::optional<size_t> ExpectedAnswerBytes(const Task& task) {
  const UploadTarget& target = task.target;
  if (target.store == nullptr) return std::nullopt;
  if (target.accepts_proposals && HasOnlyIntegers(target.schema())) return std::nullopt;
  return target.schema().byte_size();
}

void ReadPolicy::OnTaskSent(const Task& task) {
  if (task.kind == TaskKind::kFit) update_bytes_ = ExpectedAnswerBytes(task);
}

bool ReadPolicy::NeedsPermit(const Task& task) const {
  if (limiter_ == nullptr) return false;
  if (task.kind != TaskKind::kFit && task.kind != TaskKind::kParameters) return false;
  return ExpectedAnswerBytes(task).value_or(SIZE_MAX) > 2 * kProgressBytes;
}

bool ReadPolicy::MayReadBetweenTasks(size_t open_streams) const {
  if (limiter_ == nullptr) return true;
  return update_bytes_ && limiter_->HasMemoryForAll(open_streams, *update_bytes_);
}

bool ReadPolicy::AgePermit(Duration elapsed) {
  permit_age_ = permit_ != nullptr ? permit_age_ + elapsed : Duration();
  return permit_age_ >= limits_.round_timeout / 2;
}

Pace ReadPolicy::RequiredPace(const std::optional<Task>& open_task) const {
  if (permit_ == nullptr || !open_task || !limiter_->IsContested())
    return {limits_.flower_stall_timeout};
  const Duration period = std::min(limits_.stall_timeout, limits_.round_timeout / 4);
  const double share = Seconds(period) / Seconds(limits_.round_timeout / 2);
  const size_t bytes = ExpectedAnswerBytes(*open_task).value_or(0);
  return {period,
          std::max(kProgressBytes, static_cast<uint64_t>(share * static_cast<double>(bytes)))};
}

}  // namespace fedagg::flower
