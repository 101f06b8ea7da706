#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/concurrency/thread_pool.h"
#include "core/concurrency/ticker.h"
#include "core/net/mqtt/connection.h"

namespace fedagg::mqtt {

inline constexpr Duration kReconnectInterval = std::chrono::milliseconds(500);

// The server's connection to the broker. It reconnects whenever the connection is lost, and it
// reports every event on `loop`, a pool of one thread. Its methods must be called on the loop,
// unless their comment says otherwise. The loop must finish before this object is destroyed.
class BrokerConnection {
 public:
  // Connection::Setup describes the events.
  struct Handlers {
    std::function<void()> on_ready;
    std::function<void(const Message&)> on_message;
    std::function<void(const std::string& topic, const Error&)> on_refused;
    // `was_connected` is false if an attempt to connect has failed.
    std::function<void(const Error&, bool was_connected)> on_lost;
  };

  BrokerConnection(Account account, std::vector<std::string> subscriptions, ThreadPool& loop,
                   Handlers handlers);

  // Call these two on the owner's thread, not on the loop.
  void Start();
  void StopReconnecting() { reconnect_ticker_.reset(); }

  // Waits briefly for the broker to take what was published. Call StopReconnecting first.
  void Close() { connection_.reset(); }

  // The message is dropped if there is no connection.
  void Publish(Message message);

  // The limits that the broker announced at the latest connection.
  const BrokerLimits& limits() const { return limits_; }

  // Any thread may call these two.
  const Account& account() const { return account_; }
  bool is_connected() const { return connected_; }

 private:
  void ConnectIfNeeded();
  void OnReady(const BrokerLimits& limits);
  void OnLost(const Error& error);

  const Account account_;
  const std::vector<std::string> subscriptions_;
  ThreadPool& loop_;
  const Handlers handlers_;
  std::atomic<size_t> backlog_bytes_ = 0;  // The size of the messages that wait for the loop.
  std::atomic<bool> connected_ = false;

  std::unique_ptr<Connection> connection_;
  BrokerLimits limits_;

  std::optional<Ticker> reconnect_ticker_;
};

}  // namespace fedagg::mqtt
