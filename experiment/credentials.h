#pragma once

#include <string>
#include <vector>

#include "core/net/tls/pem.h"

namespace fedagg::experiment {

// Those of one trial. The CA's key is not kept, so nothing more can be issued.
struct Credentials {
  // `hosts` are those by which parties reach the aggregator.
  static Result<Credentials> Make(const std::vector<std::string>& hosts, size_t parties);

  std::string authority;
  tls::KeyPair server;
  std::string roster;
  std::vector<std::string>
      tokens;  // By party. Unlike certificates, Flower's clients can show them.
};

}  // namespace fedagg::experiment
