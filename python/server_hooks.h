#pragma once

#include <set>
#include <string>

#include "python/call_queue.h"
#include "server/server.h"

namespace fedagg::python {

// For each of the `keywords`, adds a hook that queues a call for _hooks.py. `queue` must outlive
// the server that gets the settings.
void AddPythonHooks(const std::set<std::string>& keywords, CallQueue& queue, ServerConfig& config,
                    ServerHooks& server_hooks);

}  // namespace fedagg::python
