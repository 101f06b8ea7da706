#include "cuda/device.h"

#include <algorithm>
#include <utility>

#include "core/system/proc_file.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg::cuda {
namespace {

void KeepFirstError(Status& first, Status next) {
  if (first.ok()) first = std::move(next);
}

std::string VersionText(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

Result<int> CountDevices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  const Status status = Check(error, "looking for a GPU");
  if (status.ok()) return count;
  int driver = 0;
  if (error != cudaErrorInsufficientDriver || cudaDriverGetVersion(&driver) != cudaSuccess ||
      driver == 0) {
    return status.error();
  }
  return Fail("the driver is for CUDA {}, but this was built with {}: update the driver",
              VersionText(driver), VersionText(CUDART_VERSION));
}

}  // namespace

Status StreamSlot::Wait() {
  if (!std::exchange(busy, false)) return {};
  return Check(cudaStreamSynchronize(stream.get()), "running kernels");
}

Status Device::Open() {
  constexpr size_t kTableBytes = 4096;
  FEDAGG_TRY(Check(cudaGetDeviceProperties(&properties_, ordinal_), "asking about the GPU"));
  FEDAGG_TRY(Select());
  for (StreamSlot& slot : slots) {
    slot.stream = FEDAGG_TRY(NewStream());
    FEDAGG_TRY(slot.input.Reserve(limits_.input, "a tile of the updates"));
    FEDAGG_TRY(slot.output.Reserve(limits_.row(), "a tile of the result"));
    // Clear the buffer, because a download includes the gaps between slices, which no kernel
    // writes.
    slot.busy = true;
    FEDAGG_TRY(
        Check(cudaMemsetAsync(slot.output.device.data(), 0, limits_.row(), slot.stream.get()),
              "clearing a buffer"));
    FEDAGG_TRY(slot.Wait());
    FEDAGG_TRY(slot.tables.Reserve(kTableBytes, "the rows' addresses"));
    FEDAGG_TRY(slot.constants.Reserve(kTableBytes, "the weights"));
  }
  copier = FEDAGG_TRY(RowCopier::Make(limits_.row()));
  FEDAGG_TRY(wrote_not_finite.Reserve(sizeof(int), "a flag"));
  *wrote_not_finite.data<int>() = 0;
  return {};
}

Status Device::Select() const { return Check(cudaSetDevice(ordinal_), "selecting the GPU"); }

Status Device::Wait() {
  Status status = copier.Wait();
  for (StreamSlot& slot : slots) KeepFirstError(status, slot.Wait());
  return status;
}

Result<size_t> Device::FreeBytes() const {
  FEDAGG_TRY(Select());
  size_t free = 0;
  size_t total = 0;
  FEDAGG_TRY(Check(cudaMemGetInfo(&free, &total), "asking for free memory"));
  if (properties_.integrated == 0) return free - std::min(free, 8 * limits_.scratch());

  // A Jetson shares its memory with the host, which also holds the updates. CUDA counts the page
  // cache as used memory, so ask Linux instead.
  const size_t available = ProcFile("/proc/meminfo").Size("MemAvailable").value_or(0);
  return available - std::min(available, total / 2);
}

std::string Device::Describe() const {
  return fmt::format("{}, compute capability {}.{}, {}", static_cast<const char*>(properties_.name),
                     properties_.major, properties_.minor, FormatSize(properties_.totalGlobalMem));
}

Status OpenDevices(std::span<const int> ordinals, TileLimits limits, Devices& devices) {
  const int count = FEDAGG_TRY(CountDevices());
  for (const int ordinal : ordinals) {
    if (ordinal >= count) {
      return Fail("there is no GPU {}: CUDA sees {}, numbered from 0", ordinal,
                  Pluralize(count, "GPU"));
    }
  }
  for (const int ordinal : ordinals) {
    FEDAGG_TRY(devices.emplace_back(ordinal, limits).Open().In(fmt::format("GPU {}", ordinal)));
  }
  return {};
}

void ReleaseDevices(std::span<const int> ordinals) {
  for (const int ordinal : ordinals) {
    if (cudaSetDevice(ordinal) == cudaSuccess) cudaDeviceReset();
  }
}

Status WaitForAll(Devices& devices) {
  Status status;
  for (Device& device : devices) KeepFirstError(status, device.Wait());
  return status;
}

bool IsFirstOnCard(const Devices& devices, size_t shard) {
  return &*std::ranges::find(devices, devices[shard].ordinal(), &Device::ordinal) ==
         &devices[shard];
}

}  // namespace fedagg::cuda
