#include "core/backend/module.h"

const fedagg::BackendModule* FedaggBackendModule() {
  static constexpr fedagg::BackendModule kModule{"0.0.1/0", nullptr};
  return &kModule;
}
