#pragma once

#include <stop_token>

#include "core/net/mqtt/connection.h"
#include "proto/mqtt/topics.h"

namespace fedagg::mqtt {

// Fails if the broker seems to let any of its users join the run, and so read its models. MQTT has
// no way to read an ACL. So the server opens a separate connection, publishes an empty envelope to
// a topic that only a client should be able to write, and checks whether the broker delivers it.
Status CheckAcl(const Account& server, const Topics& topics, bool has_roster,
                const std::stop_token& stop);

}  // namespace fedagg::mqtt
