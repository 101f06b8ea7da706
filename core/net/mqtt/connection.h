#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/net/address.h"

namespace fedagg::mqtt {

// The environment variable that may hold the password for the broker.
inline constexpr const char* kPasswordVariable = "FEDAGG_MQTT_PASSWORD";

inline constexpr size_t kMaxPacketBytes = size_t{32} << 20;

// A broker must accept packets of at least this size, because some messages cannot be split into
// parts.
inline constexpr size_t kMinPacketBytes = size_t{4} << 10;

// A broker's address, and the credentials for connecting to it.
struct Account {
  // Parses mqtt://[USER@]HOST[:PORT]. The scheme mqtts:// turns TLS on.
  static Result<Account> FromUrl(std::string_view url, const std::string& default_user);

  // Reads the CA, certificate and key files, and reports what is wrong with them. Call it after
  // setting their paths.
  Status CheckFiles() const;

  // Whether the traffic uses TLS or stays on this machine.
  bool is_private() const { return tls || address.IsThisMachine(); }

  Address address;
  bool tls = false;
  std::string user;
  std::string password;
  std::filesystem::path ca;  // If empty, the system's CAs are trusted.
  std::filesystem::path certificate;
  std::filesystem::path key;
};

struct Message {
  std::string topic;
  std::string payload;
  bool retained = false;
  std::optional<std::chrono::seconds> lifetime;  // The broker drops the message after this time.
};

// The limits that a broker reports when it accepts a connection.
struct BrokerLimits {
  // Returns the size of the largest payload that fits in a packet with this topic.
  size_t MaxPayloadBytes(std::string_view topic) const;

  size_t max_packet_bytes = kMaxPacketBytes;
  bool retains = true;
};

// One MQTT 5 connection, with a clean session and QoS 1. It runs on a thread of its own, and never
// reconnects after it is lost. Thread-safe.
class Connection {
 public:
  // The callbacks run on the connection's thread. None is called after the connection has been
  // destroyed.
  struct Setup {
    std::vector<std::string> subscriptions;
    std::optional<Message> will;
    std::function<void(const BrokerLimits&)> on_ready;  // Called when all subscriptions are active.
    std::function<void(Message)> on_message;
    // The error of these two callbacks has the code kTurnedAway if a retry will not help. The
    // connection stays usable after a message is refused, for example because of its size.
    std::function<void(const std::string& topic, Error)> on_refused;
    std::function<void(Error)> on_lost;
  };

  static std::unique_ptr<Connection> Open(Account account, Setup setup);

  // Waits up to three seconds for the broker to acknowledge the published messages. Then
  // disconnects cleanly, so that the broker does not publish the will.
  virtual ~Connection() = default;

  // Queues the message, and does not block.
  virtual void Publish(Message message) = 0;
};

}  // namespace fedagg::mqtt
