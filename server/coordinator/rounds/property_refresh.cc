#include "server/coordinator/rounds/property_refresh.h"

#include <algorithm>
#include <utility>

#include "core/text/units.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

void PropertyRefresh::AskDueClients(uint64_t round, bool is_retry) {
  const uint64_t period = plan_.selection.refresh_every;
  if (period == 0) return;
  for (const auto& [id, connection] : clients_.connections()) {
    const bool is_due =
        connection.properties_round + period <= round || (is_retry && connection.profile.unmet);
    if (connection.task || !is_due) continue;
    SendTask(step_, *clients_.Find(id), TaskKind::kProperties);
    awaited_.insert(id);
  }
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
