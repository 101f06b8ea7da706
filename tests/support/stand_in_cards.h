#pragma once

#include <array>
#include <cstddef>

// The GPUs that the stand-ins for NVIDIA's driver and for NVML both report.
namespace fedagg::stand_in {

struct Card {
  const char* name;
  const char* uuid;  // This is the text by which NVML knows the card.
  size_t total;
  size_t free;
};

inline constexpr size_t kGiB = size_t{1} << 30;
inline constexpr size_t kContextBytes = kGiB / 2;

// The second GPU is a MIG instance.
inline constexpr std::array<Card, 2> kCards = {
    {{"Big and busy", "GPU-00f1e2d3-c4b5-a697-8879-6a5b4c3d2e1f", 80 * kGiB, 2 * kGiB},
     {"Small", "MIG-ff0e1d2c-3b4a-5968-7786-95a4b3c2d1e0", 8 * kGiB, 7 * kGiB}}};

}  // namespace fedagg::stand_in
