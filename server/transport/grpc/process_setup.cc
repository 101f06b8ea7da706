#include "server/transport/grpc/process_setup.h"

#include <cstdlib>

#include <grpc/grpc.h>
#include <grpcpp/grpcpp.h>

namespace fedagg {

// NOLINTBEGIN(concurrency-mt-unsafe): see the contract in the header.
void MakeGrpcObeyReadBufferLimit() {
  constexpr const char* kVariable = "GRPC_EXPERIMENTS";
  if (!grpc::Version().starts_with("1.51.") || std::getenv(kVariable) != nullptr) return;
  // gRPC reads the variable only when it first starts. Child processes must not inherit it.
  setenv(kVariable, "-tcp_read_chunks", /*overwrite=*/1);
  grpc_init();
  grpc_shutdown_blocking();
  unsetenv(kVariable);
}
// NOLINTEND(concurrency-mt-unsafe)

void KeepGrpcRunning() { grpc_init(); }

}  // namespace fedagg
