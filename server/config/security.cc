#include "server/config/security.h"

namespace fedagg {

SecurityOptions SecurityOptions::WithCertsFolder() const {
  if (!certs) return *this;
  return {.certs = certs,
          .certificate = certificate.value_or(CertificateIn(*certs, kServerStem)),
          .key = key.value_or(KeyIn(*certs, kServerStem)),
          .client_authority = client_authority.value_or(CertificateIn(*certs, kAuthorityStem)),
          .roster = roster.value_or(*certs / kRosterFile),
          .insecure = insecure};
}

}  // namespace fedagg
