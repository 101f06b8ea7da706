#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/transport/mqtt/mqtt_context.h"
#include "server/transport/mqtt/mqtt_server_stream.h"
#include "server/transport/native/session_manager.h"

namespace fedagg::mqtt {

// The streams and sessions of the clients behind the broker. It authenticates each client that
// knocks, and routes envelopes to their streams. Its methods must be called on the loop.
class StreamTable {
 public:
  StreamTable(const MqttContext& context, Duration stall_timeout);

  // Handles a message on a client's topic.
  void OnMessage(const Message& message);

  // The broker has refused a message to `topic`. This ends only the streams of that topic's client.
  void OnRefused(const std::string& topic, const Error& error);

  // Ends every stream. The sessions stay, so their clients may reconnect.
  void DisconnectAll(const std::string& reason);

  // Ends every session, and ignores later messages. The hang-ups are sent by later jobs of the
  // loop.
  void Close() { sessions_.reset(); }

  // The id of each client's latest stream, by name. It covers the clients that have joined, and
  // have neither said goodbye nor been refused.
  const std::map<std::string, uint64_t>& unfinished_clients() const { return unfinished_; }

 private:
  // The client's name, and the id that the client chose for its stream.
  using StreamId = std::pair<std::string, uint64_t>;

  void OnKnock(const StreamId& id, const v1::Knock& knock);
  std::string TicketFor(const StreamId& id) const;
  std::shared_ptr<MqttServerStream> NewStream(const StreamId& id, bool takes_parts);
  void OnStreamEnded(const StreamId& id, native::CloseReason close_reason);
  void Send(const StreamId& id, v1::Down down) const;

  const MqttContext context_;
  const Duration stall_timeout_;
  const std::string ticket_secret_;
  std::optional<native::SessionManager> sessions_;  // Nothing after Close.
  std::map<StreamId, std::shared_ptr<MqttServerStream>> streams_;
  std::map<std::string, uint64_t> streams_opened_;  // How many streams each client has opened.
  std::map<std::string, uint64_t> unfinished_;
};

}  // namespace fedagg::mqtt
