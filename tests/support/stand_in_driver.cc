// A stand-in for libcuda.so.1. It has two discrete GPUs. If STAND_IN_INTEGRATED is set, it has one
// GPU that shares the host's memory. It copies this behaviour of the real driver:
// - It shows the GPUs in CUDA_VISIBLE_DEVICES, up to the first invalid entry.
// - It reads that variable only once.
// - Once it has been started, a forked child cannot use it.
//
// cuInit appends its caller's process id to the file that STAND_IN_LOG names. Then it hangs if
// STAND_IN_HANGS is set, and kills the process if STAND_IN_DIES is set.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "tests/support/stand_in_cards.h"

using fedagg::stand_in::Card;
using fedagg::stand_in::kCards;
using fedagg::stand_in::kContextBytes;

namespace {

constexpr int kNotInitialized = 3;

pid_t started_in = 0;
std::vector<const Card*> visible;
const Card* current = nullptr;

bool Integrated() { return std::getenv("STAND_IN_INTEGRATED") != nullptr; }

template <typename T>
int SetOutput(T* out, T value) {
  *out = value;
  return 0;
}

int* followed_device = nullptr;

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage)
extern "C" {

int cuInit(unsigned) {
  constexpr int kNoDevice = 100;
  if (const char* log = std::getenv("STAND_IN_LOG")) {
    std::ofstream(log, std::ios::app) << getpid() << '\n';
  }
  while (std::getenv("STAND_IN_HANGS") != nullptr) pause();
  if (std::getenv("STAND_IN_DIES") != nullptr) std::raise(SIGKILL);
  if (started_in == 0) {
    started_in = getpid();
    const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream entries(list != nullptr ? list : "0,1");
    for (size_t card = 0; entries >> card && card < (Integrated() ? 1U : 2U); entries.ignore()) {
      visible.push_back(&kCards.at(card));
    }
  }
  if (started_in != getpid()) return kNotInitialized;
  return visible.empty() ? kNoDevice : 0;
}

int cuDeviceGetCount(int* count) {
  return started_in == getpid() ? SetOutput(count, static_cast<int>(visible.size()))
                                : kNotInitialized;
}
int cuDeviceGet(int* device, int ordinal) { return SetOutput(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* total, int device) {
  return SetOutput(total, visible.at(device)->total);
}
int cuDevicePrimaryCtxRetain(const void** context, int device) {
  return SetOutput<const void*>(context, visible.at(device));
}
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxPushCurrent_v2(const Card* context) { return SetOutput(&current, context); }
int cuCtxPopCurrent_v2(void**) { return SetOutput<const Card*>(&current, nullptr); }

// With a real driver, the current context decides the CUDA runtime's current device. To imitate
// that, a test passes the simulator's variable for the current device. The variable's value is then
// used as the context.
void StandInFollowDevice(int* device) { followed_device = device; }
int cuCtxGetCurrent(intptr_t* context) {
  return followed_device != nullptr ? SetOutput<intptr_t>(context, *followed_device)
                                    : kNotInitialized;
}
int cuCtxSetCurrent(intptr_t context) {
  return followed_device != nullptr ? SetOutput(followed_device, static_cast<int>(context))
                                    : kNotInitialized;
}

int cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "%s", visible.at(device)->name);
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  std::string digits = std::string(visible.at(device)->uuid).substr(4);
  std::erase(digits, '-');
  for (size_t i = 0; i < 16; ++i) {
    uuid[i] = static_cast<unsigned char>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  }
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  return attribute == 18 ? SetOutput(value, Integrated() ? 1 : 0) : 1;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  if (current == nullptr) return 1;
  return SetOutput(free, current->free - kContextBytes) + SetOutput(total, current->total);
}
}
// NOLINTEND(misc-use-internal-linkage)
