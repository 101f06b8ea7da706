#pragma once

#include "server/config/server_config.h"

// Fits a server to the limits of its process, and logs what it chose. No limit is changed here.
namespace fedagg {

// The most connections that may be waiting for a handshake, in addition to the clients.
inline constexpr size_t kMaxHandshakes = 2048;

// Gives the memory budget its default, unless the user chose a budget or none.
void FitToMemory(ServerConfig& config, const MemoryLimit& limit);

// Lowers the plan's `max_clients` to what the limit on open files allows, and returns how many
// connections may be open at once. Fails if `min_clients` do not fit.
Result<size_t> FitToOpenFiles(ServerConfig& config);

}  // namespace fedagg
