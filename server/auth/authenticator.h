#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "core/concurrency/ticker.h"
#include "server/auth/roster.h"
#include "server/config/security.h"
#include "server/transport/channel.h"

namespace fedagg {

// What a client has presented. Any field may be empty.
struct Credentials {
  std::string token;
  std::string certificate;  // In PEM format, and already verified against the clients' CA.
  std::string common_name;  // The common name in that certificate.
  std::string node_key;     // The fingerprint of a SuperNode's public key.
};

// Proof that a client has authenticated. Only Authenticator::Watch and OpenAndWatch reveal the
// client's name, so a transport cannot use the name and forget about revocation.
class Identity {
 public:
  // The credential's kind and its SHA-256, as in the roster: "token 9f86...". Empty if the client
  // is anonymous.
  std::string credential() const {
    return credential_ ? fmt::format("{} {}", NameOf(credential_->kind), credential_->sha256) : "";
  }

 private:
  friend class Authenticator;

  explicit Identity(std::string name, std::optional<Fingerprint> credential = std::nullopt)
      : name_(std::move(name)), credential_(std::move(credential)) {}

  std::string name_;                       // Empty if the client is anonymous and claimed no name.
  std::optional<Fingerprint> credential_;  // Nothing if the client is anonymous.
};

// Decides who may join, and disconnects clients that the roster no longer lists. A roster that is
// deleted, or that the server may not read, lists nobody. Thread-safe.
class Authenticator {
 public:
  // With a roster, only the clients in it may join. Otherwise, with a CA for clients, any client
  // with a certificate may join under its common name. With neither, anybody may join.
  static Result<std::unique_ptr<Authenticator>> Make(const SecurityOptions& security);

  bool allows_anonymous() const { return security_.allows_anonymous(); }

  // Fails unless the client may join. If `claimed_name` is not empty, it must be the name that
  // belongs to the credential.
  Result<Identity> Authenticate(const Credentials& credentials,
                                const std::string& claimed_name) const;

  // Returns the client's name for PeerInfo, and will close `channel` if the credential is revoked.
  // The name is empty if the client is anonymous and claimed no name.
  [[nodiscard]] std::string Watch(const Identity& identity, std::weak_ptr<ClientChannel> channel);

  // Like Watch, for a channel that cannot be made without the name. `open` takes the name and
  // returns a Result with a shared pointer to the channel. That Result is passed on.
  template <typename Open>
  std::invoke_result_t<Open, std::string> OpenAndWatch(const Identity& identity, Open open) {
    auto channel = open(identity.name_);
    if (channel.ok()) (void)Watch(identity, *channel);
    return channel;
  }

 private:
  explicit Authenticator(SecurityOptions security) : security_(std::move(security)) {}

  Result<Identity> Identify(const Credentials& credentials) const;
  std::optional<Identity> FindInRoster(const Fingerprint& key) const;
  void Reload();
  bool IsNewAndStable(const std::string& seen);
  void DisconnectRevoked();

  const SecurityOptions security_;

  // Only the ticker's thread uses these. Each string is the file's text, or an error message.
  std::string last_seen_;
  std::string last_handled_;
  int changes_in_a_row_ = 0;
  Duration absence_{};  // For how long the file has been unreadable or empty.

  mutable std::mutex mutex_;  // Guards the next two members.
  Roster roster_;
  std::map<std::weak_ptr<ClientChannel>, Identity, std::owner_less<>> watched_;

  std::optional<Ticker> ticker_;
};

}  // namespace fedagg
