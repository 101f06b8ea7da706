#include "server/transport/flower/watchdog.h"

#include "core/text/units.h"

namespace fedagg::flower {
namespace {

// Between tasks the counters are read less often, because thousands of streams may be idle.
constexpr int kTicksPerIdleCheck = 5;

}  // namespace

bool Watchdog::AcceptAnswer(size_t message_bytes, bool has_joined) {
  const uint64_t received = CurrentTraffic().received;
  if (has_joined && unasked_.BeganBeforeTask(received, message_bytes)) return false;
  unasked_.Mark(received);
  return true;
}

Watchdog::Arriving Watchdog::CheckBetweenTasks() {
  if (!budget_ || ++idle_ticks_ % kTicksPerIdleCheck != 0 || peer_.IsShared())
    return Arriving::kNothing;
  const uint64_t bytes =
      unasked_.BytesArriving(CurrentTraffic().received, kTicksPerIdleCheck * kWatchInterval);
  if (bytes > budget_->max_model_bytes()) return Arriving::kTooMuch;
  return bytes > 0 ? Arriving::kSomething : Arriving::kNothing;
}

std::optional<Watchdog::Violation> Watchdog::CheckTransfer(const Traffic& traffic, bool is_reading,
                                                           Pace pace) {
  if (const auto stall = transfer_.Check(traffic, kWatchInterval, is_reading, pace)) {
    // On a shared connection the upload may be another client's, while this client still trains.
    if (!transfer_.is_downloading() && peer_.IsShared()) return std::nullopt;
    return Violation{{grpc::DEADLINE_EXCEEDED, stall->message}, transfer_.is_downloading()};
  }
  if (budget_ && transfer_.uploaded(traffic) > budget_->max_model_bytes() && !peer_.IsShared()) {
    return Violation{{grpc::RESOURCE_EXHAUSTED,
                      fmt::format("its answer is over the {} that fit in the server's memory",
                                  FormatSize(budget_->max_model_bytes()))}};
  }
  return std::nullopt;
}

}  // namespace fedagg::flower
