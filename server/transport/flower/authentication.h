#pragma once

#include "server/auth/authenticator.h"
#include "server/coordinator/messages.h"

namespace fedagg::flower {

// Authenticates a Flower client, which sends its token and its name among its properties.
// `properties` is the client's answer to a properties task. The token is removed from it, so that
// the token is never logged or stored. `credentials` holds the client's certificate, if any.
Result<Identity> AuthenticateByProperties(const Authenticator& authenticator,
                                          Credentials credentials, Answer& properties);

}  // namespace fedagg::flower
