#pragma once

#include <optional>
#include <string>

#include "core/net/tls/public_key.h"
#include "server/auth/authenticator.h"
#include "server/transport/supernode/http_listener.h"

namespace fedagg::supernode {

struct AuthenticatedNode {
  std::string fingerprint;
  Identity identity;
};

// Checks the signed headers of the requests on one connection.
class NodeAuthentication {
 public:
  explicit NodeAuthentication(const Authenticator& authenticator) : authenticator_(authenticator) {}

  // A signature takes about a millisecond to check, and each object is a request. So set
  // `may_skip_signature` for a request that works only with an id that a signed request has learnt.
  // Its signature is then not checked if the same key has already signed on this connection.
  Result<AuthenticatedNode> Authenticate(const HttpRequest& request, bool may_skip_signature);

 private:
  const Authenticator& authenticator_;
  std::string key_header_;
  std::optional<tls::PublicKey> key_;  // The key in that header.
  bool has_signed_ = false;
};

}  // namespace fedagg::supernode
