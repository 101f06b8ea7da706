#pragma once

#include <optional>

#include <grpcpp/support/status.h>

#include "server/config/memory_budget.h"
#include "server/transport/flower/transfer_watch.h"
#include "server/transport/flower/unasked_watch.h"
#include "server/transport/grpc/grpc_peer.h"

namespace fedagg::flower {

// The time between two checks of a stream. The watchdog counts checks and does not read a clock, so
// a server that was itself frozen does not blame a client for the pause.
inline constexpr Duration kWatchInterval = std::chrono::milliseconds(100);

// Judges one stream by the byte counters of its connection. It finds stalled transfers, unasked
// messages, and answers that are too large for memory. Behind a proxy, several clients may share a
// connection, and then the bytes that arrive prove nothing about this client. Not thread-safe.
class Watchdog {
 public:
  // What is arriving between tasks. kSomething may be an unasked message, or the bytes of a
  // stranger behind the same proxy. Only a read shows which. kTooMuch would not fit in memory.
  enum class Arriving { kNothing, kSomething, kTooMuch };

  // Why the stream must end.
  struct Violation {
    grpc::Status status;
    bool is_stuck_download = false;
  };

  // Both arguments must outlive every call.
  Watchdog(const GrpcPeer& peer, const std::optional<MemoryBudget>& budget)
      : peer_(peer), budget_(budget) {}

  // Call when the stream opens, and just before a task is sent.
  void ExpectAnswer() { unasked_.Mark(CurrentTraffic().received); }

  void OnDownloadStarted() { transfer_.BeginDownload(CurrentTraffic()); }
  void OnDownloadEnded() { transfer_.EndDownload(CurrentTraffic()); }

  // Call when an answer has been read. Returns false if it began to arrive before its task was
  // sent. That test is made only if the client `has_joined`.
  bool AcceptAnswer(size_t message_bytes, bool has_joined);

  // Whether an upload has begun on the connection.
  bool IsUploading() { return transfer_.IsUploading(CurrentTraffic()); }

  // Whether an upload has begun that is certainly this client's.
  bool IsOwnUpload(const Traffic& traffic) {
    return !peer_.IsShared() && transfer_.IsUploading(traffic);
  }

  // Call one of these two every kWatchInterval.
  Arriving CheckBetweenTasks();
  std::optional<Violation> CheckTransfer(const Traffic& traffic, bool is_reading, Pace pace);

 private:
  Traffic CurrentTraffic() const { return peer_.ReadTraffic().value_or(Traffic()); }

  const GrpcPeer& peer_;
  const std::optional<MemoryBudget>& budget_;
  TransferWatch transfer_;
  UnaskedWatch unasked_;
  uint64_t idle_ticks_ = 0;
};

}  // namespace fedagg::flower
