#include "core/backend/module.h"

#include "cuda/cuda_backend.h"

const fedagg::BackendModule* FedaggBackendModule() {
  static constexpr fedagg::BackendModule kModule{fedagg::kBackendModuleVersion,
                                                 [] { return fedagg::cuda::OpenCudaBackend(); }};
  return &kModule;
}
