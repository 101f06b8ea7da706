#pragma once

#include <cstdint>
#include <optional>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "server/transport/flower/progress_mark.h"
#include "server/transport/tcp/borrowed_socket.h"

namespace fedagg::flower {

// A transfer must move at least `bytes` within each `period`.
struct Pace {
  Duration period;
  uint64_t bytes = kProgressBytes;
};

// Detects a stall in one task's download or upload. It uses the connection's byte counters, because
// gRPC reports nothing until a whole message has been transferred. Between the download and the
// upload the client trains, which may take any time.
class TransferWatch {
 public:
  void BeginDownload(const Traffic& traffic) { *this = {Stage::kDownloading, traffic.delivered}; }
  void EndDownload(const Traffic& traffic) { *this = {Stage::kTraining, traffic.received}; }

  // Whether the answer has begun to arrive.
  bool IsUploading(const Traffic& traffic);
  bool is_downloading() const { return stage_ == Stage::kDownloading; }

  // How many bytes of the answer have arrived.
  uint64_t uploaded(const Traffic& traffic) const {
    return stage_ == Stage::kUploading ? traffic.received - start_ : 0;
  }

  // Call at intervals, with the time since the last call. Returns an error if a transfer is slower
  // than `pace`. An upload cannot stall while the server is not reading the stream.
  std::optional<Error> Check(const Traffic& traffic, Duration elapsed, bool is_reading, Pace pace);

  TransferWatch() = default;

 private:
  enum class Stage { kDownloading, kTraining, kUploading };

  TransferWatch(Stage stage, uint64_t count) : stage_(stage), start_(count), mark_{count} {}

  Stage stage_ = Stage::kTraining;
  uint64_t start_ = 0;  // The counter when the transfer began.
  ProgressMark mark_;   // The counter when the transfer last made progress.
};

}  // namespace fedagg::flower
