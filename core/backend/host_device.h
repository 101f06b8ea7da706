#pragma once

// Marks a function that both the host and a kernel call.
#ifdef __CUDACC__
#define FEDAGG_HOST_DEVICE __host__ __device__
#else
#define FEDAGG_HOST_DEVICE
#endif
