// A stand-in for libnvidia-ml.so.1. Like the real library, it ignores CUDA_VISIBLE_DEVICES. If
// STAND_IN_NO_NVML is set it fails to start, as in a container that has no NVML.

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "tests/support/stand_in_cards.h"

using fedagg::stand_in::Card;
using fedagg::stand_in::kCards;

namespace {

constexpr int kUninitialized = 1;
constexpr int kNotFound = 6;
constexpr int kDriverNotLoaded = 9;

bool started = false;

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage, readability-identifier-naming)
extern "C" {

int nvmlInit_v2() {
  started = std::getenv("STAND_IN_NO_NVML") == nullptr;
  return started ? 0 : kDriverNotLoaded;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, const Card** card) {
  if (!started) return kUninitialized;
  *card = std::ranges::find(kCards, std::string_view(uuid), &Card::uuid);
  return *card != kCards.end() ? 0 : kNotFound;
}

int nvmlDeviceGetMemoryInfo(const Card* card, std::array<unsigned long long, 3>* memory) {
  *memory = {card->total, card->free, card->total - card->free};
  return 0;
}
}
// NOLINTEND(misc-use-internal-linkage, readability-identifier-naming)
