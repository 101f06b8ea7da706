#include "server/auth/authenticator.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>
#include <vector>

#include "core/crypto/hash.h"
#include "core/io/file.h"
#include "core/log/log.h"
#include "core/net/tls/pem.h"
#include "core/text/text.h"
#include "proto/client_name.h"

namespace fedagg {
namespace {

constexpr Duration kReloadInterval = std::chrono::milliseconds(400);
constexpr int kMaxChangesInARow = 2;
// A file that is being replaced may be absent or empty for a moment. The server waits this long
// before it believes that, because revoked clients do not reconnect.
constexpr Duration kAbsenceGrace = std::chrono::seconds(5);

// Returns false if the failure to read the file says nothing about the file itself, for example
// when the process has run out of descriptors. A flood of connections must not revoke anybody.
bool IsUnreadable(const std::filesystem::path& path) {
  if (access(path.c_str(), R_OK) != 0)
    return errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ELOOP;
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return true;
  return std::filesystem::file_size(path, error) > kMaxRosterBytes && !error;
}

Roster WithWarningsLogged(ParsedRoster parsed, const std::filesystem::path& path) {
  for (const std::string& warning : parsed.warnings) LogWarning("{}: {}", path.string(), warning);
  return std::move(parsed.roster);
}

}  // namespace

Result<std::unique_ptr<Authenticator>> Authenticator::Make(const SecurityOptions& security) {
  std::unique_ptr<Authenticator> authenticator(new Authenticator(security));
  const SecurityOptions::Path& roster = security.roster;
  if (!roster) return authenticator;
  authenticator->last_handled_ = FEDAGG_TRY(ReadRosterText(*roster));
  ParsedRoster parsed = ParseRoster(authenticator->last_handled_);
  FEDAGG_TRY(Status(parsed.recognised).In(roster->string()));
  authenticator->roster_ = WithWarningsLogged(std::move(parsed), *roster);
  // Only a regular file is reloaded. A pipe would be empty the second time, which must not revoke
  // anybody.
  if (!IsRegularFile(*roster)) return authenticator;
  authenticator->ticker_.emplace(kReloadInterval, [self = authenticator.get()] {
    self->Reload();
    self->DisconnectRevoked();
  });
  return authenticator;
}

Result<Identity> Authenticator::Authenticate(const Credentials& credentials,
                                             const std::string& claimed_name) const {
  Identity identity =
      allows_anonymous() ? Identity{claimed_name} : FEDAGG_TRY(Identify(credentials));
  if (!claimed_name.empty() && claimed_name != identity.name_) {
    return Fail("its credential is that of '{}', not of '{}'", identity.name_,
                Truncate(claimed_name, kMaxNameBytes));
  }
  if (!allows_anonymous() || !identity.name_.empty()) FEDAGG_TRY(CheckClientName(identity.name_));
  return identity;
}

// The lookup uses a hash of the token, so its timing reveals nothing about the token.
Result<Identity> Authenticator::Identify(const Credentials& credentials) const {
  if (!credentials.node_key.empty()) {
    const Fingerprint key{Fingerprint::Kind::kKey, credentials.node_key};
    if (std::optional<Identity> identity = FindInRoster(key)) return *std::move(identity);
    return Fail("its key is unknown or revoked: {}", key.sha256);
  }
  const bool has_certificate = !credentials.certificate.empty();
  if (!security_.roster && !has_certificate) return Fail("this server needs a client certificate");
  if (!has_certificate && credentials.token.empty()) {
    return Fail("this server needs a token{}",
                security_.client_authority ? " or a client certificate" : "");
  }
  const Fingerprint key =
      has_certificate ? Fingerprint{Fingerprint::Kind::kCertificate,
                                    FEDAGG_TRY(tls::Fingerprint(credentials.certificate))}
                      : Fingerprint{Fingerprint::Kind::kToken, crypto::Sha256(credentials.token)};
  if (!security_.roster) return Identity{credentials.common_name, key};
  if (std::optional<Identity> identity = FindInRoster(key)) return *std::move(identity);
  return Fail("its {} is unknown or revoked", NameOf(key.kind));
}

std::optional<Identity> Authenticator::FindInRoster(const Fingerprint& key) const {
  const std::lock_guard lock(mutex_);
  const auto entry = roster_.find(key);
  return entry != roster_.end() ? std::optional(Identity{entry->second, key}) : std::nullopt;
}

std::string Authenticator::Watch(const Identity& identity, std::weak_ptr<ClientChannel> channel) {
  if (security_.roster) {
    const std::lock_guard lock(mutex_);
    watched_.insert_or_assign(std::move(channel), identity);
  }
  return identity.name_;
}

void Authenticator::Reload() {
  const std::filesystem::path& path = *security_.roster;
  const Result<std::string> text = ReadRosterText(path);
  absence_ = text.ok() && !text->empty() ? Duration() : absence_ + kReloadInterval;
  if (absence_ > Duration() && absence_ < kAbsenceGrace) return;
  if (!IsNewAndStable(text.ok() ? *text : text.error().message)) return;
  Roster roster;
  if (text.ok()) {
    roster = WithWarningsLogged(ParseRoster(*text), path);
  } else if (IsUnreadable(path)) {
    LogWarning("nobody is admitted until the roster can be read: {}", text.error().message);
  } else {
    return LogWarning("keeping the roster until it can be read again: {}", text.error().message);
  }
  const size_t size = roster.size();
  std::unique_lock lock(mutex_);
  roster_ = std::move(roster);
  lock.unlock();
  LogInfo("the roster now lists {}", Pluralize(size, "credential"));
}

// A change counts only once it has been seen twice, because an editor may be in the middle of
// writing. But a file that keeps changing is taken as it is, so that it cannot delay a revocation.
bool Authenticator::IsNewAndStable(const std::string& seen) {
  if (std::exchange(last_seen_, seen) != seen && ++changes_in_a_row_ <= kMaxChangesInARow)
    return false;
  changes_in_a_row_ = 0;
  return std::exchange(last_handled_, seen) != seen;
}

void Authenticator::DisconnectRevoked() {
  std::vector<std::weak_ptr<ClientChannel>> revoked;
  std::unique_lock lock(mutex_);
  std::erase_if(watched_, [&](const auto& watched) {
    const auto& [channel, identity] = watched;
    const auto entry = roster_.find(*identity.credential_);
    if (entry != roster_.end() && entry->second == identity.name_) return channel.expired();
    revoked.push_back(channel);
    return true;
  });
  lock.unlock();
  const char* const cause = absence_ >= kAbsenceGrace
                                ? "the server's roster is gone or empty, so all are revoked"
                                : "its credential has been revoked";
  for (const std::weak_ptr<ClientChannel>& weak : revoked) {
    if (const auto channel = weak.lock()) channel->Close(cause);
  }
}

}  // namespace fedagg
