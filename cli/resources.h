#pragma once

#include "cli/server_options.h"

// Fits a server to what its process may use, and logs what it chose.
namespace fedagg::cli {

// Gives the memory budget its default, and sizes what depends on it. `model_bytes` is nothing if
// the model is not known yet.
void FitToMemory(ServerOptions& options, const MemoryLimit& limit,
                 std::optional<size_t> model_bytes);

// Raises the limit on open files as far as it goes, and keeps some of them for the run's own use.
// Fails if --min-clients do not fit in the rest.
Status FitToOpenFiles(ServerOptions& options);

}  // namespace fedagg::cli
