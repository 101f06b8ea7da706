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

// Runs a ClientProtocol over a stream, and replaces the stream when it breaks. It has its own
// threads, so heartbeats and transfers continue while the user's code runs. One thread dials and
// watches the deadlines. Each stream also has a reader thread and a writer thread.
class Connection {
 public:
  // Starts to connect. `options` must outlive the connection.
  Connection(const ClientOptions& options, Dialer dial);

  // Sends a goodbye if the server is connected, and waits for the threads to end.
  ~Connection();

  // Returns nothing if no job comes by the deadline. Returns an error if the client has given up or
  // was refused.
  Result<std::optional<Job>> WaitForJob(TimePoint deadline);
  void Complete(Outcome outcome);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void DialLoop();
  StreamEnd RunStream(ClientStream& stream, TimePoint welcome_deadline);
  void ReadLoop(ClientStream& stream);
  void WriteLoop(ClientStream& stream);
  void NotifyAll();

  const ClientOptions& options_;
  const Dialer dial_;
  v1::ClientMessage hello_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable wake_user_;
  std::condition_variable wake_writer_;
  std::condition_variable wake_dialer_;
  ClientProtocol protocol_;
  std::optional<Error> failure_;
  TimePoint last_busy_;
  std::optional<TimePoint> goodbye_deadline_;
  bool has_joined_ = false;
  Duration stall_timeout_ = std::chrono::seconds(30);

  // The state of the current stream.
  bool welcomed_ = false;
  bool ended_ = false;
  TimePoint last_received_;
  std::optional<Error> stream_error_;  // Why the client is cancelling the stream.

  std::jthread dial_thread_;
};

}  // namespace fedagg::sdk
