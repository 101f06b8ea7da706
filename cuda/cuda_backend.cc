#include "cuda/cuda_backend.h"

#include <algorithm>
#include <utility>

#include "core/system/memory_limit.h"
#include "cuda/bandwidth.h"
#include "cuda/batch_copy.h"
#include "cuda/gram.h"
#include "cuda/search.h"
#include "cuda/state.h"
#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {
namespace {

// The budget for registered memory. The system cannot swap or move registered pages, so it keeps
// the other half.
size_t HalfOfHostMemory() { return PhysicalMemoryBytes() / 2; }

size_t CountOf(RowSegments segments, const Mixing* mixing) {
  return MixedRows(segments.front().rows, mixing).count();
}

class CudaBackend final : public Backend, public Accelerator {
 public:
  CudaBackend(std::span<const int> ordinals, TileLimits limits)
      : ordinals_(ordinals.begin(), ordinals.end()), limits_(limits) {}

  Status Reopen() override {
    if (engine_ != nullptr) return {};
    auto engine = std::make_unique<Engine>(ordinals_.front(), HalfOfHostMemory());
    FEDAGG_TRY(engine->Open(ordinals_, limits_));
    engine_ = std::move(engine);
    return {};
  }

  void Close() override {
    if (engine_ != nullptr) last_description_ = Describe();
    engine_.reset();
    ReleaseDevices(ordinals_);
  }

  std::string_view name() const override { return "cuda"; }

  std::string Describe() const override {
    if (engine_ == nullptr) return last_description_;
    if (engine_->devices.size() == 1) return engine_->devices.front().Describe();
    std::string text;
    for (const Device& device : engine_->devices) {
      text += fmt::format("GPU {}: {}; ", device.ordinal(), device.Describe());
    }
    return text + engine_->all_reduce->description();
  }

  Accelerator* accelerator() override { return this; }

  Status Combine(RowSegments segments, std::span<const double> weights, double divisor) override {
    const WeightedRows used(segments, weights);
    const auto work = [&](const TileWork& tile_work) {
      return Check(
          cuda::Combine(tile_work.stream(), tile_work.tile,
                        tile_work.slot.constants.device.data<double>(), divisor, tile_work.out),
          "combining the updates");
    };
    return Run(*engine_, {.segments = used.segments,
                          .constants = std::as_bytes(std::span(used.weights)),
                          .work = work});
  }

  Result<std::unique_ptr<RunningSum>> NewRunningSum(std::span<const ArrayType> arrays) override {
    return cuda::NewRunningSum(*engine_, arrays);
  }

  Status Gram(RowSegments segments, const Mixing* mixing, SymmetricMatrix& sums) override {
    if (segments.empty()) return {};
    FEDAGG_CHECK(sums.size() + 1 == CountOf(segments, mixing));
    return AddGram(*engine_, segments, mixing, sums);
  }

  Status Norms(RowSegments segments, const Mixing* mixing, std::span<double> sums) override {
    if (segments.empty()) return {};
    FEDAGG_CHECK(sums.size() + 1 == CountOf(segments, mixing));
    return AddNorms(*engine_, segments, mixing, sums);
  }

  Status OrderedMean(RowSegments segments, const Mixing* mixing, Window window) override {
    if (segments.empty()) return {};
    FEDAGG_CHECK(window.Fits(CountOf(segments, mixing)));
    const size_t per_block = SortingScratchPerBlock(CountOf(segments, mixing));
    const size_t scratch = per_block > 0 ? std::max(per_block, limits_.scratch()) : 0;
    const auto prepare = [&](StreamSlot& slot, const Device&, size_t) {
      return slot.scratch.Reserve(scratch, "scratch");
    };
    const auto work = [&](const TileWork& tile_work) {
      return Check(cuda::OrderedMean(tile_work.stream(), tile_work.tile, window,
                                     {tile_work.slot.scratch.data(), scratch}, tile_work.out),
                   "sorting the updates");
    };
    return Run(*engine_,
               {.segments = segments, .mixing = mixing, .prepare = prepare, .work = work});
  }

  Result<std::unique_ptr<Moments>> NewMoments(std::span<MomentState* const> states) override {
    return cuda::NewMoments(*engine_, states);
  }

  Result<bool> Register(const Buffer& buffer) override {
    return engine_->registry.Register(buffer);
  }

  Result<std::unique_ptr<Mirror>> NewMirror(DType dtype, Bytes row) override {
    return engine_->mirrors.New(dtype, row);
  }

  Result<size_t> FreeBytes() override { return engine_->mirrors.FreeBytes(); }

  void ReleaseSpareMemory() override { engine_->mirrors.ReleaseSpareMemory(); }

  Result<std::optional<NotFiniteInSegment>> FindNotFinite(RowSegments segments) override {
    return cuda::FindNotFinite(*engine_, segments);
  }

  bool TakeWroteNotFinite() override {
    bool any = false;
    for (const Device& device : engine_->devices) {
      any |= std::exchange(*device.wrote_not_finite.data<int>(), 0) != 0;
    }
    return any;
  }

  Status CopyToHost(std::span<const ByteCopy> copies) override {
    return CopyMany(*engine_, 0, copies, Direction::kToHost);
  }

  Status CopyToDevice(std::span<const ByteCopy> copies) override {
    return CopyMany(*engine_, 0, copies, Direction::kToDevice);
  }

  Status WaitForDevices() override {
    for (const Device& device : engine_->devices) {
      FEDAGG_TRY(device.Select());
      FEDAGG_TRY(Check(cudaDeviceSynchronize(), "waiting for the GPU"));
    }
    return {};
  }

  Result<Bandwidth> MeasureBandwidth(size_t bytes) override {
    return cuda::MeasureBandwidth(engine_->devices, bytes);
  }

  DeviceError TakeDeviceError() override { return cuda::TakeDeviceError(); }

 private:
  std::vector<int> ordinals_;
  TileLimits limits_;
  std::unique_ptr<Engine> engine_;  // Null while the back end is closed.
  std::string last_description_;
};

}  // namespace

Result<std::unique_ptr<Backend>> OpenCudaBackend(std::span<const int> devices, TileLimits limits) {
  auto backend = std::make_unique<CudaBackend>(devices, limits);
  const Status status = backend->Reopen();
  TakeDeviceError();  // Clears the error, because after a failure the caller has no back end to
                      // ask.
  if (!status.ok()) return status.error();
  return backend;
}

}  // namespace fedagg::cuda
