#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>

#include "cli/command.h"
#include "core/crypto/hash.h"
#include "core/crypto/secret_random.h"
#include "core/log/log.h"
#include "core/net/tls/issue.h"
#include "core/net/tls/public_key.h"
#include "proto/client_name.h"
#include "server/auth/roster.h"
#include "server/config/security.h"

namespace fedagg::cli {
namespace {

namespace fs = std::filesystem;
using Kind = Fingerprint::Kind;

constexpr auto kAuthorityLifetime = std::chrono::days(3650);

// A client's name is also used as the name of a file.
Result<std::string> ParseName(std::string_view text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<uint8_t>(letter)) ||
           std::string_view("._-@").find(letter) != std::string_view::npos;
  };
  if (text.empty() || text.size() > tls::kMaxCommonNameBytes || text.starts_with('.') ||
      !std::ranges::all_of(text, is_plain)) {
    return Fail("'{}' is not up to {} letters, digits and . _ - @, with no dot first", text,
                tls::kMaxCommonNameBytes);
  }
  FEDAGG_TRY(CheckClientName(text));
  return std::string(text);
}

struct NodeKey {
  std::string name;
  std::string fingerprint;
};

Result<NodeKey> ReadNodeKey(std::string_view text) {
  constexpr size_t kMaxKeyFileBytes = 16 << 10;
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) return Fail("'{}' is not NAME=FILE", text);
  const fs::path path = text.substr(equals + 1);
  const std::string line = FEDAGG_TRY(File::ReadAll(path, kMaxKeyFileBytes));
  return NodeKey{FEDAGG_TRY(ParseName(text.substr(0, equals))),
                 FEDAGG_TRY(tls::FingerprintOfOpenSshKey(line).In(path.string()))};
}

Status Save(const tls::KeyPair& pair, const fs::path& folder, std::string_view stem) {
  FEDAGG_TRY(File::CreateFolder(folder));
  FEDAGG_TRY(File::ReplacePrivately(KeyIn(folder, stem), AsBytes(pair.key)));
  FEDAGG_TRY(File::Replace(CertificateIn(folder, stem), pair.certificate));
  LogInfo("made {} and its key", CertificateIn(folder, stem).string());
  return {};
}

class CertsCommand final : public Command {
 public:
  Help help() const override {
    return {
        "certs", "Make a CA, certificates and tokens; or add to them, or revoke some",
        "fedagg certs --out certs --hosts agg.example.org --clients site-a,site-b --tokens phone"};
  }

  std::vector<Flag> Flags() override {
    return {
        {"out", "DIR", "The folder; one that this command made is added to [certs]",
         Into(folder_, NonEmpty)},
        {"hosts", "HOST,...", "The server's names and addresses, beside loopback's",
         Into(hosts_, ListOf(NonEmpty))},
        {"clients", "NAME,...", "Those who get a certificate",
         Into(certificate_names_, ListOf(ParseName))},
        {"tokens", "NAME,...", "Those who get a token, which is printed and not kept",
         Into(token_names_, ListOf(ParseName))},
        {"supernodes", "NAME=FILE,...", "SuperNodes, each with the file of its public OpenSSH key",
         Into(node_keys_, ListOf(ReadNodeKey))},
        {"revoke", "NAME,...", "Those whose present credentials are to end",
         Into(revoked_, ListOf(NonEmpty))},
        {"days", "N", fmt::format("How long the new certificates last [{}]", days_),
         Into(days_, WholeNumber(1, kAuthorityLifetime.count()))},
    };
  }

  // Everything is made in memory here, so that no file is written unless all files can be made.
  Status Prepare() override {
    if (Exists(folder_)) lock_.emplace(FEDAGG_TRY(File::LockFolder(folder_)));
    FEDAGG_TRY(ReadRosterAndRevoke());
    FEDAGG_TRY(MakeCertificates());
    for (const auto& [name, fingerprint] : node_keys_) {
      FEDAGG_TRY(AddToRoster({Kind::kKey, fingerprint}, name));
    }
    for (const std::string& name : token_names_) {
      const std::string token = crypto::RandomToken();
      FEDAGG_TRY(AddToRoster({Kind::kToken, crypto::Sha256(token)}, name));
      tokens_ += fmt::format("{} {}\n", name, token);
    }
    return {};
  }

  Status Run() override {
    for (const auto& [folder, stem, pair] : made_) FEDAGG_TRY(Save(pair, folder, stem));
    FEDAGG_TRY(File::Replace(folder_ / kRosterFile, ToText(added_, roster_text_)));
    if (!hosts_.empty()) LogInfo("the server's certificate is for {}", fmt::join(hosts_, ", "));
    LogInfo("{} lists {}; 'fedagg serve --certs {}' uses it", (folder_ / kRosterFile).string(),
            Pluralize(roster_.size(), "credential"), folder_.string());
    if (!tokens_.empty()) LogInfo("these tokens are kept nowhere, so pass them on now");
    return PrintOrFail(tokens_);
  }

 private:
  struct Made {
    fs::path folder;
    std::string stem;
    tls::KeyPair pair;
  };

  // A bad line in the roster does not stop the command. The line is kept for its author to fix.
  Status ReadRosterAndRevoke() {
    const fs::path path = folder_ / kRosterFile;
    if (Exists(path)) roster_text_ = FEDAGG_TRY(ReadRosterText(path));
    if (roster_text_.find('\0') != std::string::npos && ParseRoster(roster_text_).roster.empty()) {
      return Fail("{} is not UTF-8: save the file as UTF-8, not as UTF-16", path.string());
    }
    for (const std::string& name : revoked_) {
      std::optional<std::string> rest = WithoutClient(roster_text_, name);
      if (!rest) return Fail("--revoke: the roster in {} lists no '{}'", folder_.string(), name);
      roster_text_ = *std::move(rest);
    }
    roster_text_ = ToText({}, roster_text_);
    ParsedRoster parsed = ParseRoster(roster_text_);
    for (const std::string& warning : parsed.warnings) LogWarning("{}: {}", path.string(), warning);
    roster_ = std::move(parsed.roster);
    return {};
  }

  // Making or revoking a token does not need the CA, so the CA's key may be kept elsewhere.
  Status MakeCertificates() {
    const bool for_server =
        !hosts_.empty() || (revoked_.empty() && !Exists(CertificateIn(folder_, kServerStem)));
    if (!for_server && certificate_names_.empty()) return {};
    const tls::KeyPair authority = FEDAGG_TRY(Authority());
    const Duration lifetime = std::chrono::days(days_);
    if (for_server) {
      for (const char* host : {"localhost", "127.0.0.1", "::1"}) {
        if (std::ranges::count(hosts_, host) == 0) hosts_.emplace_back(host);
      }
      auto pair = FEDAGG_TRY(tls::IssueToServer(authority, hosts_, lifetime).In("--hosts"));
      made_.push_back({folder_, std::string(kServerStem), std::move(pair)});
    }
    for (const std::string& name : certificate_names_) {
      auto pair = FEDAGG_TRY(tls::IssueToClient(authority, name, lifetime));
      const std::string sha256 = FEDAGG_TRY(tls::Fingerprint(pair.certificate));
      FEDAGG_TRY(AddToRoster({Kind::kCertificate, sha256}, name));
      made_.push_back({folder_ / kClientsFolder, name, std::move(pair)});
    }
    return {};
  }

  Result<tls::KeyPair> Authority() {
    const fs::path certificate = CertificateIn(folder_, kAuthorityStem);
    if (Exists(certificate)) return tls::ReadKeyPair(certificate, KeyIn(folder_, kAuthorityStem));
    for (const fs::path& path :
         {KeyIn(folder_, kAuthorityStem), CertificateIn(folder_, kServerStem)}) {
      if (Exists(path))
        return Fail("{} is there but {} is not", path.string(), certificate.string());
    }
    auto pair = FEDAGG_TRY(tls::MakeAuthority(kAuthorityLifetime));
    made_.push_back({folder_, std::string(kAuthorityStem), pair});
    return pair;
  }

  Status AddToRoster(const Fingerprint& fingerprint, const std::string& name) {
    for (const auto& [listed, owner] : roster_) {
      if (owner != name || listed.kind != fingerprint.kind) continue;
      return Fail("{0} has a {1} already; with --revoke {0} the new one replaces it", name,
                  NameOf(listed.kind));
    }
    if (const auto entry = roster_.find(fingerprint); entry != roster_.end()) {
      return Fail("the {} of {} belongs to {} already", NameOf(fingerprint.kind), name,
                  entry->second);
    }
    roster_[fingerprint] = added_[fingerprint] = name;
    return {};
  }

  fs::path folder_ = "certs";
  std::vector<std::string> hosts_;
  std::vector<std::string> certificate_names_;
  std::vector<std::string> token_names_;
  std::vector<NodeKey> node_keys_;
  std::vector<std::string> revoked_;
  uint64_t days_ = 365;

  std::optional<File> lock_;
  std::string roster_text_;
  Roster roster_;
  Roster added_;  // The entries of roster_ that are not in roster_text_ yet.
  std::vector<Made> made_;
  std::string tokens_;
};

}  // namespace

std::unique_ptr<Command> MakeCertsCommand() { return std::make_unique<CertsCommand>(); }

}  // namespace fedagg::cli
