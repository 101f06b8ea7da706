#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/concurrency/ticker.h"
#include "server/transport/native/session.h"

namespace fedagg::native {

// The native protocol's side of a server, over any kind of ServerStream. Thread-safe.
class SessionManager {
 public:
  SessionManager(TransportSink& sink, Duration stall_timeout, size_t window_bytes);

  // Ends every session. The pipes must have fallen silent.
  ~SessionManager();

  // Attaches the pipe to the session that `hello` names, or to a new one. `name` is the one that
  // the client has been allowed.
  Result<std::shared_ptr<Session>> Open(const v1::Hello& hello, const std::string& name,
                                        const std::string& peer,
                                        const std::shared_ptr<ServerStream>& pipe);

 private:
  void Tick();

  std::optional<ThreadPool> usher_{std::in_place};
  SessionContext commons_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;  // Guarded by mutex_.

  std::optional<Ticker> ticker_;
};

}  // namespace fedagg::native
