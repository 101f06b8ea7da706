#include "server/transport/native/session_manager.h"

#include <algorithm>

#include "proto/native/codec.h"

namespace fedagg::native {

SessionManager::SessionManager(TransportSink& sink, Duration stall_timeout, size_t window_bytes)
    : context_{sink, upload_worker_, stall_timeout, window_bytes} {
  const Duration interval = stall_timeout / kHeartbeatsPerStall / 2;
  ticker_.emplace(std::min<Duration>(interval, std::chrono::milliseconds(250)), [this] { Tick(); });
}

SessionManager::~SessionManager() {
  ticker_.reset();
  for (const auto& [key, session] : sessions_) session->Suspend();
  upload_worker_.Finish();
}

Result<std::shared_ptr<Session>> SessionManager::Open(const v1::Hello& hello, const PeerInfo& peer,
                                                      const std::shared_ptr<ServerStream>& stream) {
  if (hello.session().size() != kSessionBytes) {
    return Fail("a stream starts with a Hello, whose session is {} bytes", kSessionBytes);
  }
  const std::lock_guard lock(mutex_);
  // The key includes the name, so a client that learns another's session id cannot take its
  // session.
  std::shared_ptr<Session>& session = sessions_[hello.session() + peer.name];
  while (session == nullptr || !session->Attach(stream, peer.address)) {
    session = std::make_shared<Session>(context_, peer.name, peer.credential, hello);
  }
  return session;
}

void SessionManager::Tick() {
  const std::lock_guard lock(mutex_);
  std::erase_if(sessions_, [](const auto& entry) { return !entry.second->Tick(Clock::now()); });
}

}  // namespace fedagg::native
