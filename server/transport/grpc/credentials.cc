#include "server/transport/grpc/credentials.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>

#include "core/io/file.h"

namespace fedagg {
namespace {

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

RenewingCredentials::RenewingCredentials(TlsFiles files)
    : files_(std::move(files)),
      certificate_(NewMemoryFile()),
      key_(NewMemoryFile()),
      client_authority_(NewMemoryFile()) {}

Result<std::unique_ptr<RenewingCredentials>> RenewingCredentials::Make(TlsFiles files) {
  std::unique_ptr<RenewingCredentials> credentials(new RenewingCredentials(std::move(files)));
  FEDAGG_TRY(credentials->Install(credentials->files_.at_start));
  credentials->watch_.emplace(credentials->files_,
                              std::bind_front(&RenewingCredentials::Install, credentials.get()));
  return credentials;
}

// The server asks for a client certificate but does not require one, because Flower's clients
// cannot present one.
std::shared_ptr<grpc::ServerCredentials> RenewingCredentials::ForGrpc() const {
  const std::string authority =
      files_.client_authority ? client_authority_.PinnedPath().string() : "";
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          key_.PinnedPath(), certificate_.PinnedPath(), authority, kTlsReloadInterval.count()));
  options.watch_identity_key_cert_pairs();
  if (files_.client_authority) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

Status RenewingCredentials::Install(const TlsFiles::Contents& contents) const {
  FEDAGG_TRY(ReplaceContents(certificate_, contents.certificate));
  FEDAGG_TRY(ReplaceContents(key_, contents.key));
  FEDAGG_TRY(ReplaceContents(client_authority_, contents.client_authority));
  return {};
}

}  // namespace fedagg
