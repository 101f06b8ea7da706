#include "server/transport/flower/transfer_watch.h"

#include "core/text/units.h"

namespace fedagg::flower {

bool TransferWatch::IsUploading(const Traffic& traffic) {
  if (stage_ == Stage::kTraining && mark_.HasMoved(traffic.received)) {
    *this = {Stage::kUploading, mark_.count};
  }
  return stage_ == Stage::kUploading;
}

std::optional<Error> TransferWatch::Check(const Traffic& traffic, Duration elapsed, bool is_reading,
                                          Pace pace) {
  const bool is_uploading = IsUploading(traffic);
  const uint64_t count = is_downloading() ? traffic.delivered : traffic.received;
  // Unread bytes mean that the server is behind, not the client.
  if (!is_uploading || !traffic.has_unread) mark_.age += elapsed;
  if (stage_ == Stage::kTraining) {
    // Move the mark regularly. Otherwise hours of pings would add up to look like an answer.
    if (mark_.age >= pace.period) mark_ = {count};
    return std::nullopt;
  }
  if (mark_.HasMoved(count, pace.bytes) || (is_uploading && !is_reading)) mark_ = {count};
  if (mark_.age < pace.period) return std::nullopt;
  return Fail("its {} stalled: it moved less than {} in {}", is_uploading ? "upload" : "download",
              FormatSize(pace.bytes), FormatDuration(pace.period));
}

}  // namespace fedagg::flower
