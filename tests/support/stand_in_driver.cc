// Stands in for libcuda.so.1, with two discrete cards; or, if STAND_IN_INTEGRATED is set, one that
// shares the host's memory. Like the real one, it shows those of CUDA_VISIBLE_DEVICES, up to the
// first entry that is no card.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

namespace {

struct Card {
  const char* name;
  size_t total;
  size_t free;
};

constexpr size_t kGiB = size_t{1} << 30;
std::array<Card, 2> cards = {
    {{"Big and busy", 80 * kGiB, 2 * kGiB}, {"Small", 8 * kGiB, 7 * kGiB}}};
std::vector<Card*> visible;
Card* current = nullptr;

bool Integrated() { return std::getenv("STAND_IN_INTEGRATED") != nullptr; }

template <typename T>
int Give(T* out, T value) {
  *out = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage)
extern "C" {

int cuInit(unsigned) {
  constexpr int kNoDevice = 100;
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream entries(list != nullptr ? list : "0,1");
  visible.clear();
  for (size_t card = 0; entries >> card && card < (Integrated() ? 1U : 2U); entries.ignore()) {
    visible.push_back(&cards.at(card));
  }
  return visible.empty() ? kNoDevice : 0;
}

int cuDeviceGetCount(int* count) { return Give(count, static_cast<int>(visible.size())); }
int cuDeviceGet(int* device, int ordinal) { return Give(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* total, int device) {
  return Give(total, visible.at(device)->total);
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  return Give<void*>(context, visible.at(device));
}
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxPushCurrent_v2(void* context) { return Give(&current, static_cast<Card*>(context)); }
int cuCtxPopCurrent_v2(void**) { return Give<Card*>(&current, nullptr); }

int cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "%s", visible.at(device)->name);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  return attribute == 18 ? Give(value, Integrated() ? 1 : 0) : 1;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return current == nullptr ? 1 : Give(free, current->free) + Give(total, current->total);
}
}
// NOLINTEND(misc-use-internal-linkage)
