#include "server/transport/mqtt/broker_connection.h"

#include <utility>

#include "core/log/log.h"

namespace fedagg::mqtt {
namespace {

constexpr size_t kMaxBacklogBytes = 2 * kMaxPacketBytes;

}  // namespace

BrokerConnection::BrokerConnection(Account account, std::vector<std::string> subscriptions,
                                   ThreadPool& loop, Handlers handlers)
    : account_(std::move(account)),
      subscriptions_(std::move(subscriptions)),
      loop_(loop),
      handlers_(std::move(handlers)) {}

void BrokerConnection::Start() {
  const auto connect = [this] { loop_.Post([this] { ConnectIfNeeded(); }); };
  connect();
  reconnect_ticker_.emplace(kReconnectInterval, connect);
}

void BrokerConnection::Publish(Message message) {
  if (connection_ != nullptr) connection_->Publish(std::move(message));
}

void BrokerConnection::ConnectIfNeeded() {
  if (connection_ != nullptr) return;
  const auto on_ready = [this](const BrokerLimits& limits) {
    loop_.Post([this, limits] { OnReady(limits); });
  };
  // Messages are dropped if the loop cannot keep up. A client whose stream loses a message then
  // opens a new stream.
  const auto on_message = [this](Message message) {
    if (backlog_bytes_ > kMaxBacklogBytes) return;
    backlog_bytes_ += message.payload.size();
    loop_.Post([this, message = std::move(message)] {
      backlog_bytes_ -= message.payload.size();
      handlers_.on_message(message);
    });
  };
  const auto on_refused = [this](const std::string& topic, const Error& error) {
    loop_.Post([this, topic, error] { handlers_.on_refused(topic, error); });
  };
  const auto on_lost = [this](Error error) {
    loop_.Post([this, error = std::move(error)] { OnLost(error); });
  };
  connection_ = Connection::Open(account_, {.subscriptions = subscriptions_,
                                            .on_ready = on_ready,
                                            .on_message = on_message,
                                            .on_refused = on_refused,
                                            .on_lost = on_lost});
}

void BrokerConnection::OnReady(const BrokerLimits& limits) {
  if (std::exchange(limits_, limits).retains && !limits.retains) {
    LogWarning(
        "the broker keeps no retained messages, so a client that is away when the run ends will "
        "not hear of that, and will dial until it gives up");
  }
  connected_ = true;
  handlers_.on_ready();
}

void BrokerConnection::OnLost(const Error& error) {
  connection_.reset();
  handlers_.on_lost(error, connected_.exchange(false));
}

}  // namespace fedagg::mqtt
