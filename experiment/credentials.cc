#include "experiment/credentials.h"

#include "core/crypto/hash.h"
#include "core/crypto/secret_random.h"
#include "core/net/tls/issue.h"
#include "experiment/staging.h"
#include "server/auth/roster.h"

namespace fedagg::experiment {

Result<Credentials> Credentials::Make(const std::vector<std::string>& hosts, size_t parties) {
  constexpr auto kLifetime = std::chrono::days(365);
  const tls::KeyPair authority = FEDAGG_TRY(tls::MakeAuthority(kLifetime));
  tls::KeyPair server = FEDAGG_TRY(tls::IssueToServer(authority, hosts, kLifetime));
  Roster roster;
  std::vector<std::string> tokens;
  for (size_t index = 0; index < parties; ++index) {
    const std::string& token = tokens.emplace_back(crypto::RandomToken());
    roster[{Fingerprint::Kind::kToken, crypto::Sha256(token)}] = PartyName(index);
  }
  return Credentials{authority.certificate, std::move(server), ToText(roster), std::move(tokens)};
}

}  // namespace fedagg::experiment
