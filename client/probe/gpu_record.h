#pragma once

#include <array>
#include <cstdint>

// The report that query_program/main.cc writes: the number of visible GPUs as an int, and then one
// GpuRecord for each GPU, in CUDA's order. The writer and the reader come from the same build, so
// the bytes need no encoding.
namespace fedagg::probe {

// The report does not go to standard output, where a preloaded library might print.
inline constexpr int kReportDescriptor = 3;

struct GpuRecord {
  static constexpr int64_t kUnknown = -1;

  std::array<char, 256> name{};  // Ends in a zero byte. Empty if the name is unknown.
  int64_t total_bytes = kUnknown;
  int64_t free_bytes = kUnknown;  // Always unknown for an integrated GPU.
  int64_t integrated = kUnknown;  // 1 if the GPU shares the host's memory, and 0 if not.
};

}  // namespace fedagg::probe
