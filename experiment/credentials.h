#pragma once

#include <string>
#include <vector>

#include "core/net/tls/pem.h"

namespace fedagg::experiment {

// The certificates and tokens of one trial. The CA's key is not kept, so no more certificates can
// be issued.
struct Credentials {
  // `hosts` are the names or addresses at which the parties reach the aggregator.
  static Result<Credentials> Make(const std::vector<std::string>& hosts, size_t parties);

  std::string authority;
  tls::KeyPair server;
  std::string roster;

  // One for each party. Parties use tokens because Flower's clients cannot present a certificate.
  std::vector<std::string> tokens;
};

}  // namespace fedagg::experiment
