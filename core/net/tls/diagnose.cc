#include "core/net/tls/diagnose.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <span>
#include <vector>

#include "core/net/dial.h"
#include "core/net/tls/openssl.h"

namespace fedagg::tls {
namespace {

using Context = Owned<SSL_CTX, SSL_CTX_free>;

// The files were checked when they were read, so only empty text gives no certificates.
std::vector<Certificate> CertificatesIn(std::string_view pem) {
  auto certificates = ParseCertificates(pem);
  return certificates.ok() ? *std::move(certificates) : std::vector<Certificate>();
}

Context NewContext(const std::string& authority) {
  Context context(SSL_CTX_new(TLS_client_method()));
  if (authority.empty()) SSL_CTX_set_default_verify_paths(context.get());
  for (const Certificate& certificate : CertificatesIn(authority)) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), certificate.get());
  }
  return context;
}

// Also turns verification on, so that the certificate is sent only to a trusted server.
void UseClientCertificate(SSL_CTX* context, const KeyPair& own) {
  const std::vector<Certificate> chain = CertificatesIn(own.certificate);
  const Result<Key> key = ParseKey(own.key);
  if (chain.empty() || !key.ok()) return;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_use_certificate(context, chain.front().get());
  SSL_CTX_use_PrivateKey(context, key->get());
  for (const Certificate& issuer : std::span(chain).subspan(1)) {
    SSL_CTX_add1_chain_cert(context, issuer.get());
  }
}

// The client's side of a TLS connection. It does its own socket I/O, because OpenSSL's writes
// could raise SIGPIPE in the host program.
class Session {
 public:
  Session(SSL_CTX* context, const std::string& host, Descriptor socket)
      : ssl_(SSL_new(context)), socket_(std::move(socket)) {
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set1_host(ssl_.get(), host.c_str());
    SSL_ctrl(ssl_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
             const_cast<char*>(host.c_str()));
    SSL_set_alpn_protos(ssl_.get(), reinterpret_cast<const unsigned char*>("\2h2"), 3);
  }

  bool Handshake() {
    for (;;) {
      const int result = SSL_connect(ssl_.get());
      if (!Send()) return false;
      if (!WantsMore(result)) return result == 1;
      if (!Receive()) return false;
    }
  }

  // Under TLS 1.3, the server checks the client's certificate only after the client has finished
  // its handshake. So this waits for the server's next message.
  bool IsAccepted() {
    if (!Receive()) return false;
    char first = 0;
    const int result = SSL_read(ssl_.get(), &first, 1);
    return result == 1 || WantsMore(result);
  }

  bool timed_out() const { return timed_out_; }
  long verify_result() const { return SSL_get_verify_result(ssl_.get()); }

 private:
  bool WantsMore(int result) const {
    return SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ;
  }

  bool Send() {
    BIO* const out = SSL_get_wbio(ssl_.get());
    for (int size = 0; (size = BIO_read(out, block_.data(), kBlockSize)) > 0;) {
      if (send(socket_.number(), block_.data(), size, MSG_NOSIGNAL) != size) return false;
    }
    return true;
  }

  bool Receive() {
    const ssize_t size = recv(socket_.number(), block_.data(), block_.size(), 0);
    timed_out_ = size < 0 && (errno == EAGAIN || errno == EINTR);
    if (size > 0) BIO_write(SSL_get_rbio(ssl_.get()), block_.data(), static_cast<int>(size));
    return size > 0;
  }

  static constexpr int kBlockSize = 16384;

  Owned<SSL, SSL_free> ssl_;
  Descriptor socket_;
  std::array<char, kBlockSize> block_{};
  bool timed_out_ = false;
};

enum class HandshakeResult : uint8_t { kAccepted, kDropped, kUnknown };

HandshakeResult TryHandshake(const Address& server, const std::string& authority,
                             const std::optional<KeyPair>& own) {
  Result<Descriptor> socket = Dial(server);
  if (!socket.ok()) return HandshakeResult::kUnknown;
  const Context context = NewContext(authority);
  if (own) UseClientCertificate(context.get(), *own);
  Session session(context.get(), server.host, *std::move(socket));
  const bool accepted = session.Handshake() && session.IsAccepted();
  ERR_clear_error();
  if (accepted) return HandshakeResult::kAccepted;
  return session.timed_out() ? HandshakeResult::kUnknown : HandshakeResult::kDropped;
}

// gRPC refuses a certificate by closing the connection without a TLS alert. A second handshake,
// without the certificate, distinguishes that from a server that is shutting down.
bool IsCertificateRefused(const Address& server, const ClientSettings& settings) {
  return settings.own &&
         TryHandshake(server, settings.authority, settings.own) == HandshakeResult::kDropped &&
         TryHandshake(server, settings.authority, std::nullopt) == HandshakeResult::kAccepted;
}

}  // namespace

Result<ClientSettings> ClientSettings::Read(const std::filesystem::path& ca,
                                            const std::filesystem::path& certificate,
                                            const std::filesystem::path& key) {
  for (const auto* path : {&ca, &certificate, &key}) {
    if (path->native().find("-----BEGIN") == std::string::npos) continue;
    return Fail("a certificate or key is given by its file's path, not by its contents");
  }
  if (certificate.empty() != key.empty())
    return Fail("a client certificate and its key are needed together");
  ClientSettings settings;
  if (!ca.empty()) settings.authority = FEDAGG_TRY(ReadAuthority(ca));
  if (key.empty()) return settings;
  settings.own = FEDAGG_TRY(ReadKeyPair(certificate, key));
  FEDAGG_TRY(CheckIsForClient(settings.own->certificate).In(certificate.string()));
  return settings;
}

std::optional<Error> Diagnose(const Address& server,
                              const std::optional<ClientSettings>& settings) {
  Result<Descriptor> socket = Dial(server);
  if (!socket.ok()) return std::nullopt;
  const Context context = NewContext(settings ? settings->authority : "");
  Session session(context.get(), server.host, *std::move(socket));
  const bool connected = session.Handshake();
  const int reason = ERR_GET_REASON(ERR_peek_error());
  ERR_clear_error();
  const std::string where = server.ToString();
  if (!connected) {
    if (!settings || reason != SSL_R_WRONG_VERSION_NUMBER) return std::nullopt;
    return Fail("the server at {} does not use TLS, but this client does", where);
  }
  if (!settings)
    return Fail("the server at {} uses TLS: this client needs its CA certificate", where);
  if (const long result = session.verify_result(); result != X509_V_OK) {
    const bool unknown = result == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
                         result == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY;
    return Fail("the certificate of the server at {} is not trusted: {}{}", where,
                X509_verify_cert_error_string(result),
                unknown ? "; give the CA that signed it" : "");
  }
  if (IsCertificateRefused(server, *settings)) {
    return Fail(
        "the server at {} does not trust the CA of this client's certificate, or has the wrong "
        "date",
        where);
  }
  return std::nullopt;
}

}  // namespace fedagg::tls
