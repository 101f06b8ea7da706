#pragma once

#include <optional>

#include "core/base/clock.h"
#include "proto/mqtt/envelope.pb.h"

namespace fedagg::sdk {

// Decides whether a notice means that this client's run is over. A notice is the message that a
// server leaves at the broker, retained, when its run ends.
//
// A run id may be used again. So a notice counts only if the client has joined a server, and only
// if it comes from that server or from a later server. One tracker is used for all of the client's
// connections to the broker.
class NoticeTracker {
 public:
  // A running server has this long to answer before the client believes a notice.
  static constexpr Duration kDelay = std::chrono::seconds(3);

  // Forgets the notices. The broker sends its retained messages again to each new connection.
  void OnConnecting();

  // Call OnTicket when a server answers a knock, and OnWelcome when it lets this client join.
  void OnTicket(uint64_t server_started);
  void OnWelcome() { has_joined_ = true; }

  // Remembers the task's list of tensors. A notice omits that list if it does not fit the broker's
  // packet size.
  void OnTask(const v1::Task& task);

  // The common notice goes to all clients, and the own notice goes to this client only. A common
  // envelope without a notice withdraws the earlier common notice.
  void OnCommonNotice(const v1::Down& down, TimePoint now);
  void OnOwnNotice(const v1::Down& down) { own_ = down; }

  // After this call, Due returns notices without a model.
  void GiveUpOnModel() { wants_model_ = false; }

  // Returns the notice that ends this client's run, or nothing if no notice can be believed yet.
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

  // When the first notice arrived since a server last answered.
  std::optional<TimePoint> first_seen_;
};

}  // namespace fedagg::sdk
