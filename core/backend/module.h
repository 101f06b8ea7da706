#pragma once

#include <memory>
#include <span>

#include "core/backend/backend.h"
#include "core/backend/tile_limits.h"

namespace fedagg {

// What a back-end module gives to the loader. C++ objects cross this boundary, so the program reads
// `version` first, and uses the rest only if the version equals its own.
struct BackendModule {
  const char* version;
  Result<std::unique_ptr<Backend>> (*open)(std::span<const int> devices, TileLimits limits);
  // Destroys this process's CUDA contexts on the devices. Nothing may be using them.
  void (*release)(std::span<const int> devices);

  // The bytes that all of the module's back ends hold on all devices. Any thread may call it.
  size_t (*allocated_bytes)();
};

// Increase the number after the slash with any change to the code in this file, in backend.h, or in
// the headers that backend.h includes.
inline constexpr const char* kBackendModuleVersion = FEDAGG_VERSION "/8";

}  // namespace fedagg

// The one symbol that a module exports.
extern "C" __attribute__((visibility("default"))) const fedagg::BackendModule*
FedaggBackendModule();
