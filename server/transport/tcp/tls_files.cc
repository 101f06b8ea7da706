#include "server/transport/tcp/tls_files.h"

#include "core/io/file.h"
#include "core/log/log.h"
#include "core/net/tls/pem.h"

namespace fedagg {

Result<std::optional<TlsFiles>> TlsFiles::Of(const SecurityOptions& security) {
  if (!security.key) return std::nullopt;
  TlsFiles files{*security.certificate, *security.key, security.client_authority};
  files.at_start = FEDAGG_TRY(files.Read());
  return files;
}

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

TlsFilesWatch::TlsFilesWatch(TlsFiles files, Install install)
    : files_(std::move(files)), install_(std::move(install)) {
  if (files_.AreRegularFiles()) ticker_.emplace(kTlsReloadInterval, [this] { Reload(); });
}

// An error is logged only when it is seen twice in a row, because a renewal replaces the files one
// at a time.
void TlsFilesWatch::Reload() {
  Result<TlsFiles::Contents> contents = files_.Read();
  const bool is_new = contents.ok() && *contents != installed_;
  const Status loaded = is_new ? install_(*contents) : contents.ok() ? Status() : contents.error();
  const std::string error = loaded.ok() ? "" : loaded.error().message;
  error_repeats_ = std::exchange(last_error_, error) == error ? error_repeats_ + 1 : 1;
  if (!loaded.ok() && error_repeats_ == 2)
    LogWarning("keeping the certificate as it was: {}", error);
  if (!loaded.ok() || !is_new) return;
  installed_ = *std::move(contents);
  LogInfo("the TLS files have changed, and new connections get them");
}

}  // namespace fedagg
