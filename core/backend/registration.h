#pragma once

#include "core/backend/backend.h"
#include "core/log/log.h"

namespace fedagg {

// Registers the buffer if the back end has devices. A failure is only logged, because its only
// effect is slower copies.
inline void RegisterIfPossible(Backend& backend, const Buffer& buffer) {
  if (backend.accelerator() == nullptr) return;
  if (const Result<bool> registered = backend.accelerator()->Register(buffer); !registered.ok()) {
    LogWarning("copies to the GPU will be slower, as {}", registered.error().message);
  }
}

}  // namespace fedagg
