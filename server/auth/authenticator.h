#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/concurrency/ticker.h"
#include "server/auth/roster.h"
#include "server/transport/channel.h"

namespace fedagg {

// What a caller has shown. Any may be empty.
struct Credentials {
  std::string token;
  std::string certificate;  // In PEM, and verified against the clients' CA.
  std::string common_name;  // That certificate's.
};

struct Identity {
  std::string name;  // Empty if nothing names the client.
  std::optional<Fingerprint> listed_as;
};

// Decides who may join, and puts out those whom the roster no longer lists. A roster that is
// deleted, or that the server may not read, lists nobody. Thread-safe.
class Authenticator {
 public:
  // With a roster, just those whom it lists. Else with `takes_certificates`, whoever has one, under
  // its common name. Else anybody.
  static Result<std::unique_ptr<Authenticator>> Make(
      const std::optional<std::filesystem::path>& roster, bool takes_certificates);

  bool allows_anonymous() const { return !path_ && !takes_certificates_; }

  // `claimed_name` may be empty, and must otherwise be that of the credential.
  Result<Identity> Check(const Credentials& shown, const std::string& claimed_name) const;

  // Closes the link once the identity is revoked.
  void Watch(const Identity& identity, std::weak_ptr<ClientChannel> link);

 private:
  Authenticator() = default;

  Result<Identity> Identify(const Credentials& shown) const;
  void Reload();
  bool IsNewAndStable(const std::string& seen);
  void PutOutRevoked();

  std::optional<std::filesystem::path> path_;
  bool takes_certificates_ = false;

  // Used by the ticker. The first two are the file's text, or why there is none.
  std::string last_seen_;
  std::string last_handled_;
  int changes_in_a_row_ = 0;
  Duration absence_{};  // For how long the file has been unreadable or empty.

  mutable std::mutex mutex_;  // Guards these two.
  Roster roster_;
  std::map<std::weak_ptr<ClientChannel>, Identity, std::owner_less<>> watched_;

  std::optional<Ticker> ticker_;
};

}  // namespace fedagg
