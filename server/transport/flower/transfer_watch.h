#pragma once

#include <cstdint>
#include <optional>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "server/transport/grpc/borrowed_socket.h"

namespace fedagg::flower {

// Half of what HTTP/2 lets a client send unasked, and far more than its pings take.
inline constexpr uint64_t kProgressBytes = uint64_t{32} << 10;

// A transfer must move so many bytes within each such period.
struct Pace {
  Duration period;
  uint64_t bytes = kProgressBytes;
};

// Follows one task's transfers by the counters of its connection, since gRPC reports nothing until
// a whole message has moved. Between the download and the upload the client trains, for any time.
class TransferWatch {
 public:
  void BeginDownload(const Traffic& traffic) { *this = {Stage::kDownloading, traffic.delivered}; }
  void EndDownload(const Traffic& traffic) { *this = {Stage::kTraining, traffic.received}; }

  // Whether the answer has begun to arrive.
  bool IsUploading(const Traffic& traffic);
  bool is_downloading() const { return stage_ == Stage::kDownloading; }

  // What has arrived of the answer.
  uint64_t uploaded(const Traffic& traffic) const {
    return stage_ == Stage::kUploading ? traffic.received - start_ : 0;
  }

  // Call at intervals, with the time since the last call. While the server is not reading the
  // stream, no upload can stall. Returns the cause if a transfer has fallen behind `pace`.
  std::optional<Error> Check(const Traffic& traffic, Duration elapsed, bool is_reading, Pace pace);

  TransferWatch() = default;

 private:
  enum class Stage { kDownloading, kTraining, kUploading };

  TransferWatch(Stage stage, uint64_t count) : stage_(stage), start_(count), mark_(count) {}

  void Mark(uint64_t count);

  Stage stage_ = Stage::kTraining;
  uint64_t start_ = 0;  // The counter when the transfer began,
  uint64_t mark_ = 0;   // and when it last made progress.
  Duration since_mark_{};
};

}  // namespace fedagg::flower
