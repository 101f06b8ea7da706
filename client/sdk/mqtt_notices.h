#pragma once

#include <optional>

#include "core/base/clock.h"
#include "proto/mqtt/envelope.pb.h"

namespace fedagg::sdk {

// Decides whether a retained notice means that this client's run is over. A run id may be used
// again, so a notice counts only for a client that has joined a server, and only if the notice is
// of that server or of a later one. It lasts across the client's connections to the broker.
class NoticeTracker {
 public:
  // A server that is there has this long to answer before a notice is believed.
  static constexpr Duration kDelay = std::chrono::seconds(3);

  // The broker sends what it retains to each new connection.
  void OnConnecting();

  // A server has answered, and then has let this client in.
  void OnTicket(uint64_t server_started);
  void OnWelcome() { has_joined_ = true; }

  // Keeps the task's tensors, for a notice that is too small to list them.
  void OnTask(const v1::Task& task);

  // An envelope with no notice withdraws the earlier one.
  void OnCommonNotice(const v1::Down& down, TimePoint now);
  void OnOwnNotice(const v1::Down& down) { own_ = down; }

  // From here on, a notice has no model.
  void GiveUpOnModel() { wants_model_ = false; }

  // Gives the notice to end by, once that is due.
  std::optional<v1::Notice> Due(TimePoint now) const;

  // Whether the broker holds the notice of a run that this client never joined.
  bool sees_earlier_run() const { return common_ && !has_joined_; }

 private:
  bool has_joined_ = false;
  bool wants_model_ = true;
  uint64_t server_started_ = 0;
  v1::GlobalModel last_model_;
  std::optional<v1::Down> common_;
  v1::Down own_;
  std::optional<TimePoint> first_seen_;  // Of a notice, since a server last answered.
};

}  // namespace fedagg::sdk
