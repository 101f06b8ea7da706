#include "server/config/security.h"

namespace fedagg {

void SecurityOptions::FillFromCertsFolder() {
  if (!certs) return;
  if (!certificate) certificate = CertificateIn(*certs, kServerStem);
  if (!key) key = KeyIn(*certs, kServerStem);
  if (!client_authority) client_authority = CertificateIn(*certs, kAuthorityStem);
  if (!roster) roster = *certs / kRosterFile;
}

}  // namespace fedagg
