#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/concurrency/ticker.h"
#include "server/transport/native/session.h"

namespace fedagg::native {

// The server's side of the native protocol, over any kind of ServerStream. It owns the sessions and
// runs their timers. Thread-safe.
class SessionManager {
 public:
  SessionManager(TransportSink& sink, Duration stall_timeout, size_t window_bytes);

  // Ends every session. The streams must have stopped calling their sessions.
  ~SessionManager();

  // Attaches `stream` to the session that `hello` names, or to a new session.
  Result<std::shared_ptr<Session>> Open(const v1::Hello& hello, const PeerInfo& peer,
                                        const std::shared_ptr<ServerStream>& stream);

 private:
  void Tick();

  ThreadPool upload_worker_;
  SessionContext context_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;  // Guarded by mutex_.

  std::optional<Ticker> ticker_;
};

}  // namespace fedagg::native
