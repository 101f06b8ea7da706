#include "cuda/cuda_backend.h"

#include "cuda/bandwidth.h"
#include "cuda/gram.h"
#include "cuda/state.h"

namespace fedagg::cuda {
namespace {

class CudaBackend final : public Backend, public Accelerator {
 public:
  Status Open(std::span<const int> devices, TileLimits limits) {
    return engine_.Open(devices, limits);
  }

  std::string_view name() const override { return "cuda"; }

  std::string Describe() const override {
    if (engine_.devices.size() == 1) return engine_.devices.front().Describe();
    std::string text;
    for (const Device& device : engine_.devices) {
      text += fmt::format("GPU {}: {}; ", device.ordinal(), device.Describe());
    }
    return text + engine_.all_reduce->description();
  }

  Accelerator* accelerator() override { return this; }

  Status Combine(const Rows& rows, std::span<const double> weights, double divisor,
                 std::byte* out) override {
    const WeightedRows used(rows, weights);
    const auto work = [&](const Piece& piece) {
      return Check(cuda::Combine(piece.stream(), piece.tile,
                                 piece.lane.constants.device.data<double>(), divisor, piece.out),
                   "combining the updates");
    };
    return engine_.Run({.rows = Rows{rows.dtype, used.data, rows.columns},
                        .out = out,
                        .constants = std::as_bytes(std::span(used.weights)),
                        .work = work});
  }

  Result<std::unique_ptr<RunningSum>> NewRunningSum(DType dtype, size_t columns) override {
    return cuda::NewRunningSum(engine_, dtype, columns);
  }

  Status Gram(const MixedRows& rows, SymmetricMatrix& sums) override {
    FEDAGG_CHECK(sums.size() + 1 == rows.count());
    return AddGram(engine_, rows, sums);
  }

  Status Norms(const MixedRows& rows, std::span<double> sums) override {
    FEDAGG_CHECK(sums.size() + 1 == rows.count());
    return AddNorms(engine_, rows, sums);
  }

  Status OrderedMean(const MixedRows& rows, Window window, std::byte* out) override {
    FEDAGG_CHECK(window.Fits(rows.count()));
    const auto work = [&](const Piece& piece) {
      return Check(cuda::OrderedMean(piece.stream(), piece.tile, window, piece.lane.scratch.data(),
                                     piece.out),
                   "sorting the updates");
    };
    return engine_.Run(
        {.rows = rows,
         .out = out,
         .scratch_per_column = SortingScratchPerColumn(rows.source.dtype, rows.count()),
         .work = work});
  }

  Result<std::unique_ptr<Moments>> NewMoments(MomentState& state) override {
    return cuda::NewMoments(engine_, state);
  }

  Result<std::unique_ptr<Mirror>> NewMirror(DType dtype, Bytes row) override {
    return engine_.mirrors.New(dtype, row);
  }

  Result<size_t> Room() override { return engine_.mirrors.Room(); }

  void ReleaseSpareMemory() override { engine_.mirrors.ReleaseSpareMemory(); }

  Result<std::optional<NotFinite>> FindNotFinite(DType dtype, Bytes values) override {
    std::optional<NotFinite> first;
    const auto prepare = [](Lane& lane, const Device&, size_t) {
      return lane.parts.Reserve(kSearchScratchBytes, "a search");
    };
    const auto work = [&](const Piece& piece) -> Status {
      Finding found{};
      FEDAGG_TRY(
          Check(cuda::FindNotFinite(piece.stream(), piece.tile, piece.lane.parts.data(), found),
                "checking values"));
      const size_t column = piece.columns.begin + found.column;
      if (column < piece.columns.end && (!first || column < first->element)) {
        first = {column, found.is_nan != 0};
      }
      return {};
    };
    const std::byte* const row = values.data();
    FEDAGG_TRY(engine_.Run({.rows = Rows{dtype, {&row, 1}, values.size() / SizeOf(dtype)},
                            .prepare = prepare,
                            .work = work}));
    return first;
  }

  Status WaitForDevices() override {
    for (const Device& device : engine_.devices) {
      FEDAGG_TRY(device.Select());
      FEDAGG_TRY(Check(cudaDeviceSynchronize(), "waiting for the GPU"));
    }
    return {};
  }

  Result<Bandwidth> MeasureBandwidth(size_t bytes) override {
    return cuda::MeasureBandwidth(engine_.devices, bytes);
  }

  Trouble TakeTrouble() override { return cuda::TakeTrouble(); }

 private:
  Engine engine_;
};

}  // namespace

Result<std::unique_ptr<Backend>> OpenCudaBackend(std::span<const int> devices, TileLimits limits) {
  auto backend = std::make_unique<CudaBackend>();
  const Status status = backend->Open(devices, limits);
  TakeTrouble();  // Nobody else can ask.
  if (!status.ok()) return status.error();
  return backend;
}

}  // namespace fedagg::cuda
