#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/lib/measure_gpu.h"

namespace fedagg::bench {

// The results for one number of clients and one model size.
struct BenchReport {
  std::string Table() const;
  std::string JsonLine() const;

  size_t clients;
  size_t size;
  DType dtype;
  size_t byzantine;
  std::vector<std::string> pre;
  std::vector<BenchCase> cases;

  std::string cpu_description;
  std::optional<Timings> cpu;
  std::string gpu_description;
  std::optional<GpuTimings> gpu;
};

}  // namespace fedagg::bench
