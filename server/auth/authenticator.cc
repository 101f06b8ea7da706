#include "server/auth/authenticator.h"

#include <unistd.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "core/log/log.h"
#include "core/net/tls/crypto.h"
#include "core/net/tls/pem.h"
#include "core/text/text.h"
#include "proto/client_name.h"

namespace fedagg {
namespace {

constexpr Duration kReloadInterval = std::chrono::milliseconds(400);
constexpr int kMaxChangesInARow = 2;
// Clients that are put out do not come back, and a file that is being replaced may be absent or
// empty for a moment.
constexpr Duration kAbsenceGrace = std::chrono::seconds(5);

// False if the failure to read the file says nothing about the file, as when the process has run
// out of descriptors. A flood of connections must not revoke anybody.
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

Result<std::unique_ptr<Authenticator>> Authenticator::Make(
    const std::optional<std::filesystem::path>& roster, bool takes_certificates) {
  std::unique_ptr<Authenticator> gate(new Authenticator);
  gate->path_ = roster;
  gate->takes_certificates_ = takes_certificates;
  if (!roster) return gate;
  gate->last_handled_ = FEDAGG_TRY(ReadRosterText(*roster));
  ParsedRoster parsed = ParseRoster(gate->last_handled_);
  FEDAGG_TRY(Status(parsed.recognised).In(roster->string()));
  gate->roster_ = WithWarningsLogged(std::move(parsed), *roster);
  // A pipe is empty when it is read again, which revokes nobody.
  if (std::error_code ignored; !std::filesystem::is_regular_file(*roster, ignored)) return gate;
  gate->ticker_.emplace(kReloadInterval, [self = gate.get()] {
    self->Reload();
    self->PutOutRevoked();
  });
  return gate;
}

Result<Identity> Authenticator::Check(const Credentials& shown,
                                      const std::string& claimed_name) const {
  Identity identity = allows_anonymous() ? Identity{claimed_name} : FEDAGG_TRY(Identify(shown));
  if (!claimed_name.empty() && claimed_name != identity.name) {
    return Fail("its credential is that of '{}', not of '{}'", identity.name,
                Truncate(claimed_name, kMaxNameBytes));
  }
  if (!allows_anonymous() || !identity.name.empty()) FEDAGG_TRY(CheckClientName(identity.name));
  return identity;
}

// Looking up a hash takes no time that depends on the secret.
Result<Identity> Authenticator::Identify(const Credentials& shown) const {
  const bool certified = !shown.certificate.empty();
  if (!path_) {
    if (certified) return Identity{shown.common_name};
    return Fail("this server needs a client certificate");
  }
  if (!certified && shown.token.empty()) {
    return Fail("this server needs a token{}",
                takes_certificates_ ? " or a client certificate" : "");
  }
  const Fingerprint key = certified
                              ? Fingerprint{Fingerprint::Kind::kCertificate,
                                            FEDAGG_TRY(tls::Fingerprint(shown.certificate))}
                              : Fingerprint{Fingerprint::Kind::kToken, tls::Sha256(shown.token)};
  const std::lock_guard lock(mutex_);
  if (const auto entry = roster_.find(key); entry != roster_.end())
    return Identity{entry->second, key};
  return Fail("its {} is unknown or revoked", certified ? "certificate" : "token");
}

void Authenticator::Watch(const Identity& identity, std::weak_ptr<ClientChannel> link) {
  if (!identity.listed_as) return;
  const std::lock_guard lock(mutex_);
  watched_.insert_or_assign(std::move(link), identity);
}

void Authenticator::Reload() {
  const Result<std::string> text = ReadRosterText(*path_);
  absence_ = text.ok() && !text->empty() ? Duration() : absence_ + kReloadInterval;
  if (absence_ > Duration() && absence_ < kAbsenceGrace) return;
  if (!IsNewAndStable(text.ok() ? *text : text.error().message)) return;
  Roster roster;
  if (text.ok()) {
    roster = WithWarningsLogged(ParseRoster(*text), *path_);
  } else if (IsUnreadable(*path_)) {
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

// A change counts once it has been seen twice, since an editor may be halfway through it. But a
// file that keeps changing is taken as it is, so that it cannot put off a revocation.
bool Authenticator::IsNewAndStable(const std::string& seen) {
  if (std::exchange(last_seen_, seen) != seen && ++changes_in_a_row_ <= kMaxChangesInARow)
    return false;
  changes_in_a_row_ = 0;
  return std::exchange(last_handled_, seen) != seen;
}

void Authenticator::PutOutRevoked() {
  std::vector<std::weak_ptr<ClientChannel>> revoked;
  std::unique_lock lock(mutex_);
  std::erase_if(watched_, [&](const auto& watched) {
    const auto& [link, identity] = watched;
    const auto entry = roster_.find(*identity.listed_as);
    if (entry != roster_.end() && entry->second == identity.name) return link.expired();
    revoked.push_back(link);
    return true;
  });
  lock.unlock();
  const char* const cause = absence_ >= kAbsenceGrace
                                ? "the server's roster is gone or empty, so all are revoked"
                                : "its credential has been revoked";
  for (const std::weak_ptr<ClientChannel>& weak : revoked) {
    if (const auto link = weak.lock()) link->Close(cause);
  }
}

}  // namespace fedagg
