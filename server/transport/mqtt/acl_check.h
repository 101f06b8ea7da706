#pragma once

#include <stop_token>

#include "core/net/mqtt/connection.h"
#include "proto/mqtt/topics.h"

namespace fedagg::mqtt {

// Fails if the broker seems to let any of its users into the run, and so to its models. MQTT cannot
// show an ACL. So the server publishes an empty envelope where only a client should be able to, on
// a connection of its own, and sees whether the broker passes it on.
Status CheckAcl(const Account& server, const Topics& topics, bool has_roster,
                const std::stop_token& stop);

}  // namespace fedagg::mqtt
