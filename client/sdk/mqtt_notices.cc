#include "client/sdk/mqtt_notices.h"

namespace fedagg::sdk {

void NoticeTracker::OnConnecting() {
  common_.reset();
  own_.Clear();
}

void NoticeTracker::OnTicket(uint64_t server_started) {
  server_started_ = server_started;
  common_.reset();
  first_seen_.reset();
}

void NoticeTracker::OnTask(const v1::Task& task) {
  if (task.has_model()) last_model_ = task.model();
}

void NoticeTracker::OnCommonNotice(const v1::Down& down, TimePoint now) {
  if (down.notice().task().kind() != v1::Task::FINISH) return common_.reset();
  if (down.started() < server_started_) return;
  common_ = down;
  if (!first_seen_) first_seen_ = now;
}

// A server can withdraw only the common notice. So this client's own notice counts only together
// with a common notice from the same server.
std::optional<v1::Notice> NoticeTracker::Due(TimePoint now) const {
  if (!has_joined_ || !common_ || now - *first_seen_ < kDelay) return std::nullopt;
  v1::Notice notice = common_->notice();
  if (own_.started() == common_->started() && own_.notice().task().kind() == v1::Task::FINISH) {
    notice = own_.notice();
  }
  v1::Task& task = *notice.mutable_task();
  if (notice.omits_tensors()) *task.mutable_model()->mutable_tensors() = last_model_.tensors();
  if (!wants_model_ || (notice.omits_tensors() && last_model_.tensors().empty()))
    task.clear_model();
  return notice;
}

}  // namespace fedagg::sdk
