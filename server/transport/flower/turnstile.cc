#include "server/transport/flower/turnstile.h"

#include <utility>
#include <vector>

namespace fedagg::flower {

void Turnstile::Wait(Request request) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(request));
}

void Turnstile::Admit() {
  std::vector<std::pair<Request, Turn>> admitted;
  std::unique_lock lock(mutex_);
  std::erase_if(waiting_, [](const Request& request) { return request.stream.expired(); });
  for (auto request = waiting_.begin(); request != waiting_.end();) {
    const size_t bytes = request->bytes;
    if (turns_ >= 2 && bytes_ + bytes > capacity_) break;
    const bool blind = !request->is_arriving();
    if (blind && std::exchange(has_blind_turn_, true)) {
      ++request;
      continue;
    }
    ++turns_;
    bytes_ += bytes;
    admitted.emplace_back(std::move(*request), Turn(this, [bytes, blind](Turnstile* self) {
                            const std::lock_guard ending(self->mutex_);
                            --self->turns_;
                            self->bytes_ -= bytes;
                            if (blind) self->has_blind_turn_ = false;
                          }));
    request = waiting_.erase(request);
  }
  lock.unlock();
  for (auto& [request, turn] : admitted) request.on_turn(std::move(turn));
}

}  // namespace fedagg::flower
