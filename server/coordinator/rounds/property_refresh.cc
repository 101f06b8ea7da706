#include "server/coordinator/rounds/property_refresh.h"

#include <algorithm>
#include <utility>

#include "core/text/units.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

void PropertyRefresh::AskDueClients(uint64_t round, bool is_retry) {
  if (plan_.selection.refresh_every == 0) return;
  for (const auto& [id, connection] : clients_.connections()) {
    if (connection.task) continue;
    if (IsDue(connection, round) || (is_retry && connection.profile.unmet)) Ask(*clients_.Find(id));
  }
}

bool PropertyRefresh::AskIfDue(Connection& connection, uint64_t round) {
  if (!IsDue(connection, round)) return false;
  Ask(connection);
  return true;
}

bool PropertyRefresh::IsDue(const Connection& connection, uint64_t round) const {
  const uint64_t period = plan_.selection.refresh_every;
  return period > 0 && connection.properties_round + period <= round;
}

void PropertyRefresh::Ask(Connection& connection) {
  SendTask(step_, connection, TaskKind::kProperties);
  awaited_.insert(connection.id);
}

void PropertyRefresh::GiveUp() {
  for (const ConnectionId id : std::exchange(awaited_, {})) {
    step_.Warn("{} told no fresh properties within {}; it gets no task until it does",
               clients_.Find(id)->name, FormatDuration(plan_.properties_timeout));
  }
}

TimePoint PropertyRefresh::AskIneligibleClients() {
  TimePoint next = TimePoint::max();
  if (plan_.selection.refresh_every == 0) return next;
  for (const auto& [id, connection] : clients_.connections()) {
    if (connection.task || !connection.profile.unmet) continue;
    const TimePoint due = connection.properties_time + plan_.properties_timeout;
    if (step_.now() < due) {
      next = std::min(next, due);
    } else {
      SendTask(step_, *clients_.Find(id), TaskKind::kProperties);
    }
  }
  return next;
}

}  // namespace fedagg
