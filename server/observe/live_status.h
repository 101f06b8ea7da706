#pragma once

#include <string>

#include "server/coordinator/snapshot.h"
#include "server/store/run_files.h"

// What a running server reports about itself when it is asked.
namespace fedagg {

struct LiveStatus {
  RunSnapshot snapshot;
  RunMetadata metadata;
  std::string method;
};

// The metrics that are read when someone asks for them. The others are counted as things happen.
struct SampledMetrics {
  RunGauges gauges;
  uint64_t rounds = 0;  // How many rounds the run is to have.
  size_t update_bytes_in_memory = 0;
  size_t update_bytes_spilled = 0;
  size_t device_bytes = 0;
};

}  // namespace fedagg
