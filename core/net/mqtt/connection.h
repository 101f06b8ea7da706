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

// The environment variable that may hold the password at a broker.
inline constexpr const char* kPasswordVariable = "FEDAGG_MQTT_PASSWORD";

inline constexpr size_t kMaxPacketBytes = size_t{32} << 20;

// A broker must take packets of this size, for the messages that cannot go in parts.
inline constexpr size_t kMinPacketBytes = size_t{4} << 10;

// Where a broker is, and who we are there.
struct Account {
  // From mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS.
  static Result<Account> At(std::string_view url, const std::string& default_user);

  // Reads the files, once they are set, to name what is wrong with them.
  Status CheckFiles() const;

  bool is_private() const { return tls || address.IsThisMachine(); }

  Address address;
  bool tls = false;
  std::string user;
  std::string password;
  std::filesystem::path ca;  // Empty for the system's.
  std::filesystem::path certificate;
  std::filesystem::path key;
};

struct Message {
  std::string topic;
  std::string payload;
  bool retained = false;
  std::optional<std::chrono::seconds> lifetime;  // After which the broker drops it.
};

// What a broker says of itself when it accepts a connection.
struct BrokerLimits {
  // The largest payload that fits a packet with this topic.
  size_t MaxPayloadBytes(std::string_view topic) const;

  size_t max_packet_bytes = kMaxPacketBytes;
  bool retains = true;
};

// One MQTT 5 connection with a clean session and QoS 1, on a thread of its own. Once it is lost it
// stays so. Thread-safe.
class Connection {
 public:
  // The functions are called on its thread, and not after it is destroyed.
  struct Setup {
    std::vector<std::string> subscriptions;
    std::optional<Message> will;
    std::function<void(const BrokerLimits&)> on_ready;  // The subscriptions are in force.
    std::function<void(Message)> on_message;
    // These two give kTurnedAway if trying again will not help. A message that is refused, such as
    // for its size, leaves the connection as it was.
    std::function<void(const std::string& topic, Error)> on_refused;
    std::function<void(Error)> on_lost;
  };

  static std::unique_ptr<Connection> Open(Account account, Setup setup);

  // Waits a little for the broker to take what was published, and withdraws the will.
  virtual ~Connection() = default;

  // Does not block.
  virtual void Publish(Message message) = 0;
};

}  // namespace fedagg::mqtt
