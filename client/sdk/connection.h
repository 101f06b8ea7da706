#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "client/client.h"
#include "client/sdk/client_protocol.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// Keeps a ClientProtocol going over one line after another, on threads of its own, so that
// heartbeats and transfers go on while the user's code runs.
class Connection {
 public:
  // `options` must outlive it.
  Connection(const ClientOptions& options, Dialer dial);

  // Says goodbye, if the server is there to hear it.
  ~Connection();

  // Nothing if no job comes by the deadline; an error if none ever will.
  Result<std::optional<Job>> WaitForJob(TimePoint deadline);
  void Complete(Outcome outcome);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void DialLoop();
  Hangup RunStream(ClientStream& stream, TimePoint welcome_deadline);
  void ReadLoop(ClientStream& stream);
  void WriteLoop(ClientStream& stream);
  void NotifyAll();

  const ClientOptions& options_;
  const Dialer dial_;
  v1::ClientMessage hello_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable wake_user_;
  std::condition_variable wake_writer_;
  std::condition_variable wake_dialer_;
  ClientProtocol protocol_;
  std::optional<Error> failure_;
  TimePoint last_busy_;
  std::optional<TimePoint> goodbye_deadline_;
  bool has_joined_ = false;
  Duration stall_timeout_ = std::chrono::seconds(30);

  // Of the present line.
  bool welcomed_ = false;
  bool ended_ = false;
  TimePoint last_received_;
  std::optional<Error> stream_error_;  // For which we cut it.

  std::jthread dial_thread_;
};

}  // namespace fedagg::sdk
