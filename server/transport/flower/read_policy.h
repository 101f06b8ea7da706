#pragma once

#include <optional>

#include "server/transport/channel.h"
#include "server/transport/flower/read_limiter.h"
#include "server/transport/flower/transfer_watch.h"
#include "server/transport/grpc/service_context.h"

namespace fedagg::flower {

// The size of the tensors that answer `task`. Nothing if the client chooses the tensors.
std::optional<size_t> ExpectedAnswerBytes(const Task& task);

// Decides when one stream may start a read, and holds the stream's permit from the ReadLimiter.
// Not thread-safe.
class ReadPolicy {
 public:
  // `limiter` is null if there is no memory budget. Every read is then allowed. The limiter and
  // `limits` must outlive every call.
  ReadPolicy(const ReadLimiter* limiter, const StreamLimits& limits)
      : limiter_(limiter), limits_(limits) {}

  void OnTaskSent(const Task& task);

  // Whether the stream needs a permit to read the answer to `task`.
  bool NeedsPermit(const Task& task) const;

  // A read between tasks detects an unasked message at once. But it cannot be cancelled, so it
  // receives the next update without a permit. It is allowed only if the updates of all
  // `open_streams` fit in memory together.
  bool MayReadBetweenTasks(size_t open_streams) const;

  void Hold(ReadLimiter::Permit permit) { permit_ = std::move(permit); }
  void Release() { permit_.reset(); }

  // Call before the stream asks for a permit.
  void ResetPermitAge() { permit_age_ = {}; }

  // Call at intervals, with the time since the last call. Returns true once the permit has been
  // held for half of the round's time.
  bool AgePermit(Duration elapsed);

  // The slowest pace that is not a stall. An upload that keeps other uploads waiting must be fast
  // enough to leave them half of the round.
  Pace RequiredPace(const std::optional<Task>& open_task) const;

 private:
  const ReadLimiter* limiter_;
  const StreamLimits& limits_;
  ReadLimiter::Permit permit_;
  Duration permit_age_{};
  std::optional<size_t> update_bytes_;  // The expected size of the latest fit's update.
};

}  // namespace fedagg::flower
