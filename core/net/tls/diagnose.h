#pragma once

#include <optional>
#include <string>

#include "core/net/address.h"
#include "core/net/tls/pem.h"

namespace fedagg::tls {

struct ClientSide {
  // Any of the paths may be empty.
  static Result<ClientSide> Read(const std::filesystem::path& ca,
                                 const std::filesystem::path& certificate,
                                 const std::filesystem::path& key);

  std::string authority;  // Empty for the system's.
  std::optional<KeyPair> own;
};

// Shakes hands with a server that a library could not connect to, and names the cause if that is
// one that waiting will not mend. `side` is nothing for a client without TLS.
std::optional<Error> Diagnose(const Address& server, const std::optional<ClientSide>& side);

}  // namespace fedagg::tls
