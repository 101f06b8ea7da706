#include "server/transport/flower/transfer_watch.h"

#include "core/text/units.h"

namespace fedagg::flower {

void TransferWatch::Mark(uint64_t count) {
  mark_ = count;
  since_mark_ = {};
}

bool TransferWatch::IsUploading(const Traffic& traffic) {
  if (stage_ == Stage::kTraining && traffic.received >= mark_ + kProgressBytes) {
    *this = {Stage::kUploading, mark_};
  }
  return stage_ == Stage::kUploading;
}

std::optional<Error> TransferWatch::Check(const Traffic& traffic, Duration elapsed, bool is_reading,
                                          Pace pace) {
  const bool is_uploading = IsUploading(traffic);
  const uint64_t count = is_downloading() ? traffic.delivered : traffic.received;
  // Unread bytes mean that the server is the one that is behind.
  if (!is_uploading || !traffic.has_unread) since_mark_ += elapsed;
  if (stage_ == Stage::kTraining) {
    if (since_mark_ >= pace.period) Mark(count);  // Or hours of pings would look like an answer.
    return std::nullopt;
  }
  if (count >= mark_ + pace.bytes || (is_uploading && !is_reading)) Mark(count);
  if (since_mark_ < pace.period) return std::nullopt;
  return Fail("its {} stalled: it moved less than {} in {}", is_uploading ? "upload" : "download",
              FormatSize(pace.bytes), FormatDuration(pace.period));
}

}  // namespace fedagg::flower
