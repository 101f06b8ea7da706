#include "server/transport/native/session_manager.h"

#include <algorithm>

#include "proto/native/codec.h"

namespace fedagg::native {

SessionManager::SessionManager(TransportSink& sink, Duration stall_timeout, size_t window_bytes)
    : commons_{sink, *usher_, stall_timeout, window_bytes} {
  const Duration interval = stall_timeout / kHeartbeatsPerStall / 2;
  ticker_.emplace(std::min<Duration>(interval, std::chrono::milliseconds(250)), [this] { Tick(); });
}

SessionManager::~SessionManager() {
  ticker_.reset();
  for (const auto& [key, session] : sessions_) session->Suspend();
  usher_.reset();
}

Result<std::shared_ptr<Session>> SessionManager::Open(const v1::Hello& hello,
                                                      const std::string& name,
                                                      const std::string& peer,
                                                      const std::shared_ptr<ServerStream>& pipe) {
  if (hello.session().size() != kSessionBytes) {
    return Fail("a stream starts with a Hello, whose session is {} bytes", kSessionBytes);
  }
  const std::lock_guard lock(mutex_);
  // With the name in the key, nobody takes up another's session by learning its id.
  std::shared_ptr<Session>& session = sessions_[hello.session() + name];
  while (session == nullptr || !session->Attach(pipe, peer)) {
    session = std::make_shared<Session>(commons_, name, hello.named());
  }
  return session;
}

void SessionManager::Tick() {
  const std::lock_guard lock(mutex_);
  std::erase_if(sessions_, [](const auto& entry) { return !entry.second->Tick(Clock::now()); });
}

}  // namespace fedagg::native
