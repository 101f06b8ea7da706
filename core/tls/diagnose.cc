#include "core/tls/diagnose.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>

#include "core/base/dial.h"
#include "core/tls/openssl.h"

namespace fedagg::tls {
namespace {

using Context = Owned<SSL_CTX, SSL_CTX_free>;

// Not with OpenSSL's own socket, whose writes can raise SIGPIPE in a program that is not ours.
bool Shake(SSL* session, int socket) {
  BIO* const in = BIO_new(BIO_s_mem());
  BIO* const out = BIO_new(BIO_s_mem());
  SSL_set_bio(session, in, out);
  std::array<char, 16384> block{};
  for (;;) {
    const int result = SSL_connect(session);
    for (int size = 0; (size = BIO_read(out, block.data(), block.size())) > 0;) {
      if (send(socket, block.data(), size, MSG_NOSIGNAL) != size) return false;
    }
    if (SSL_get_error(session, result) != SSL_ERROR_WANT_READ) return result == 1;
    const ssize_t size = recv(socket, block.data(), block.size(), 0);
    if (size <= 0) return false;
    BIO_write(in, block.data(), static_cast<int>(size));
  }
}

void Trust(SSL_CTX* context, const std::string& authority) {
  if (authority.empty()) SSL_CTX_set_default_verify_paths(context);
  const Bio text(BIO_new_mem_buf(authority.data(), static_cast<int>(authority.size())));
  while (const Certificate one{PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)}) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), one.get());
  }
  ERR_clear_error();
}

// A server that checks certificates names the authorities that it takes.
bool IsIssuerRefused(const SSL* session, const KeyPair& own) {
  const auto certificate = ParseCertificate(own.certificate);
  const STACK_OF(X509_NAME)* const taken = SSL_get0_peer_CA_list(session);
  const bool has_chain = own.certificate.find("BEGIN CERT") != own.certificate.rfind("BEGIN CERT");
  if (!certificate.ok() || has_chain || sk_X509_NAME_num(taken) <= 0) return false;
  for (int i = 0; i < sk_X509_NAME_num(taken); ++i) {
    const X509_NAME* const issuer = X509_get_issuer_name(certificate->get());
    if (X509_NAME_cmp(sk_X509_NAME_value(taken, i), issuer) == 0) return false;
  }
  return true;
}

}  // namespace

Result<ClientSide> ClientSide::Read(const std::filesystem::path& ca,
                                    const std::filesystem::path& certificate,
                                    const std::filesystem::path& key) {
  for (const auto* path : {&ca, &certificate, &key}) {
    if (path->native().find("-----BEGIN") == std::string::npos) continue;
    return Fail("a certificate or key is given by its file's path, not by its contents");
  }
  if (certificate.empty() != key.empty())
    return Fail("a client certificate and its key are needed together");
  ClientSide side;
  if (!ca.empty()) side.authority = FEDAGG_TRY(ReadAuthority(ca));
  if (key.empty()) return side;
  side.own = FEDAGG_TRY(ReadKeyPair(certificate, key));
  FEDAGG_TRY(CheckIsForClient(side.own->certificate).In(certificate.string()));
  return side;
}

std::optional<Error> Diagnose(const Address& server, const std::optional<ClientSide>& side) {
  const Result<Descriptor> socket = Dial(server);
  if (!socket.ok()) return std::nullopt;
  const Context context(SSL_CTX_new(TLS_client_method()));
  if (side) Trust(context.get(), side->authority);
  const Owned<SSL, SSL_free> session(SSL_new(context.get()));
  SSL_set1_host(session.get(), server.host.c_str());
  SSL_ctrl(session.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
           const_cast<char*>(server.host.c_str()));
  SSL_set_alpn_protos(session.get(), reinterpret_cast<const unsigned char*>("\2h2"), 3);

  const bool shaken = Shake(session.get(), socket->number());
  const int reason = ERR_GET_REASON(ERR_peek_error());
  ERR_clear_error();
  const std::string where = server.ToString();
  if (!shaken) {
    if (!side || reason != SSL_R_WRONG_VERSION_NUMBER) return std::nullopt;
    return Fail("the server at {} does not use TLS, but this client does", where);
  }
  if (!side) return Fail("the server at {} uses TLS: this client needs its CA certificate", where);
  if (const long verdict = SSL_get_verify_result(session.get()); verdict != X509_V_OK) {
    const bool unknown = verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
                         verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY;
    return Fail("the certificate of the server at {} is not trusted: {}{}", where,
                X509_verify_cert_error_string(verdict),
                unknown ? "; give the CA that signed it" : "");
  }
  if (side->own && IsIssuerRefused(session.get(), *side->own)) {
    return Fail("the server at {} does not trust the CA of this client's certificate", where);
  }
  return std::nullopt;
}

}  // namespace fedagg::tls
