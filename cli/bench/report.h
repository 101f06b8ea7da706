#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bench/measure_gpu.h"

namespace fedagg::cli {

// What was measured at one size.
struct BenchReport {
  std::string Table() const;
  std::string JsonLine() const;

  size_t clients;
  size_t size;
  DType dtype;
  size_t byzantine;
  std::vector<std::string> pre;
  std::vector<Entrant> entrants;

  std::string cpu_description;
  std::optional<Timings> cpu;
  std::string gpu_description;
  std::optional<GpuTimings> gpu;
};

}  // namespace fedagg::cli
