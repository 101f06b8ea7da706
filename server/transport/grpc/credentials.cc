#include "server/transport/grpc/credentials.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>

#include "core/io/file.h"
#include "core/log/log.h"
#include "core/net/tls/pem.h"

namespace fedagg {
namespace {

constexpr auto kReloadInterval = std::chrono::seconds(1);

int NewMemoryFile() { return memfd_create("fedagg-tls", MFD_CLOEXEC); }

// The replacement is atomic: a reader of the file's path gets all of the old text or all of the
// new.
Status ReplaceContents(const Descriptor& file, std::string_view text) {
  const Descriptor fresh(NewMemoryFile());
  if (write(fresh.number(), text.data(), text.size()) == std::ssize(text) &&
      dup3(fresh.number(), file.number(), O_CLOEXEC) >= 0) {
    return {};
  }
  return Fail("cannot keep the certificate in memory: {}", ErrnoText());
}

}  // namespace

Result<TlsFiles::Contents> TlsFiles::Read() const {
  const tls::KeyPair pair = FEDAGG_TRY(tls::ReadKeyPair(certificate, key));
  Contents contents{pair.certificate, pair.key};
  if (client_authority)
    contents.client_authority = FEDAGG_TRY(tls::ReadAuthority(*client_authority));
  return contents;
}

bool TlsFiles::AreRegularFiles() const {
  return IsRegularFile(certificate) && IsRegularFile(key) &&
         IsRegularFile(client_authority.value_or(key));
}

RenewingCredentials::RenewingCredentials(TlsFiles files)
    : files_(std::move(files)),
      certificate_(NewMemoryFile()),
      key_(NewMemoryFile()),
      client_authority_(NewMemoryFile()) {}

Result<std::unique_ptr<RenewingCredentials>> RenewingCredentials::Make(TlsFiles files) {
  std::unique_ptr<RenewingCredentials> credentials(new RenewingCredentials(std::move(files)));
  FEDAGG_TRY(credentials->Install(credentials->files_.at_start));
  if (!credentials->files_.AreRegularFiles()) return credentials;
  credentials->ticker_.emplace(kReloadInterval, [self = credentials.get()] { self->Reload(); });
  return credentials;
}

// The server asks for a client certificate but does not require one, because Flower's clients
// cannot present one.
std::shared_ptr<grpc::ServerCredentials> RenewingCredentials::ForGrpc() const {
  const std::string authority =
      files_.client_authority ? client_authority_.PinnedPath().string() : "";
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          key_.PinnedPath(), certificate_.PinnedPath(), authority, kReloadInterval.count()));
  options.watch_identity_key_cert_pairs();
  if (files_.client_authority) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

Status RenewingCredentials::Install(TlsFiles::Contents contents) {
  FEDAGG_TRY(ReplaceContents(certificate_, contents.certificate));
  FEDAGG_TRY(ReplaceContents(key_, contents.key));
  FEDAGG_TRY(ReplaceContents(client_authority_, contents.client_authority));
  installed_ = std::move(contents);
  return {};
}

// An error is logged only when it is seen twice in a row, because a renewal replaces the files one
// at a time.
void RenewingCredentials::Reload() {
  Result<TlsFiles::Contents> contents = files_.Read();
  const bool is_new = contents.ok() && *contents != installed_;
  const Status loaded = is_new ? Install(*contents) : contents.ok() ? Status() : contents.error();
  const std::string error = loaded.ok() ? "" : loaded.error().message;
  error_repeats_ = std::exchange(last_error_, error) == error ? error_repeats_ + 1 : 1;
  if (!loaded.ok() && error_repeats_ == 2)
    LogWarning("keeping the certificate as it was: {}", error);
  if (loaded.ok() && is_new) LogInfo("the TLS files have changed, and new connections get them");
}

}  // namespace fedagg
