#pragma once

#include <array>
#include <cstddef>

#include "core/base/result.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct ncclComm;     // NOLINT(readability-identifier-naming)

namespace fedagg::cuda {

// The NCCL functions that we call. They need NCCL 2.14 or later. They are declared here because the
// CUDA Toolkit does not include nccl.h. If nccl.h is installed, the simulator's build checks these
// declarations against it.
struct NcclApi {
  static constexpr int kSuccess = 0;
  static constexpr int kInProgress = 7;
  static constexpr int kFloat64 = 8;
  static constexpr int kSum = 0;

  struct UniqueId {
    std::array<char, 128> bytes;
  };

  // This is ncclConfig_t of NCCL 2.14. A later NCCL reads `size` and `version`, and uses its
  // defaults for the newer fields.
  struct Config {
    size_t size = sizeof(Config);
    unsigned magic = 0xcafebeef;
    unsigned version = 21400;
    int blocking = 1;
  };

  int (*get_unique_id)(UniqueId* id);
  int (*comm_init_rank_config)(ncclComm** comm, int ranks, UniqueId id, int rank, Config* config);
  int (*comm_get_async_error)(ncclComm* comm, int* state);
  int (*comm_finalize)(ncclComm* comm);
  int (*comm_destroy)(ncclComm* comm);
  int (*comm_abort)(ncclComm* comm);
  int (*group_start)();
  int (*group_end)();
  int (*all_reduce)(const void* from, void* to, size_t count, int type, int operation,
                    ncclComm* comm, CUstream_st* stream);
  const char* (*get_error_string)(int result);
};

// Loads libnccl.so.2 at run time. The library is large, and a machine with one GPU does not need
// it.
Result<NcclApi> LoadNccl();

}  // namespace fedagg::cuda
