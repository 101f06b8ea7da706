#pragma once

#include <cstddef>

#include "core/base/result.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct ncclComm;     // NOLINT(readability-identifier-naming)

namespace fedagg::cuda {

// The part of NCCL 2 that we call. It is declared here because nccl.h does not come with the CUDA
// Toolkit; the simulator's build compares the two where it can. Zero is success.
struct NcclApi {
  static constexpr int kFloat64 = 8;
  static constexpr int kSum = 0;

  int (*comm_init_all)(ncclComm** comms, int count, const int* devices);
  int (*comm_destroy)(ncclComm* comm);
  int (*comm_abort)(ncclComm* comm);
  int (*group_start)();
  int (*group_end)();
  int (*all_reduce)(const void* from, void* to, size_t count, int type, int operation,
                    ncclComm* comm, CUstream_st* stream);
  const char* (*get_error_string)(int result);
};

// From libnccl.so.2, which is large, and which a machine with one GPU need not have.
Result<NcclApi> LoadNccl();

}  // namespace fedagg::cuda
