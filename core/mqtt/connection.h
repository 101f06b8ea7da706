#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/address.h"
#include "core/base/clock.h"

namespace fedagg::mqtt {

inline constexpr size_t kMaxPacketBytes = size_t{32} << 20;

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
};

// One MQTT 5 connection with a clean session and QoS 1, on a thread of its own. Once it is lost it
// stays so. Thread-safe.
class Connection {
 public:
  // The functions are called on its thread, and not after it is destroyed.
  struct Setup {
    std::vector<std::string> subscriptions;
    std::optional<Message> will;
    std::function<void()> on_ready;  // The subscriptions are in force.
    std::function<void(Message)> on_message;
    std::function<void(Error)> on_lost;  // With kTurnedAway if trying again will not help.
  };

  static std::unique_ptr<Connection> Open(Account account, Setup setup);

  // Waits a little for the broker to take what was published, and withdraws the will.
  virtual ~Connection() = default;

  // Does not block.
  virtual void Publish(Message message) = 0;
};

}  // namespace fedagg::mqtt
