#include "cuda/cuda_backend.h"

#include <algorithm>

#include "core/base/buffer.h"
#include "core/base/units.h"
#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {
namespace {

// Few rows make a product with few outputs, which would leave most of the GPU idle. So the columns
// are cut into chunks of about this many, multiplied as a batch, as far as scratch memory allows.
constexpr size_t kChunkColumns = 1024;
constexpr size_t kMaxGramEntries = size_t{1} << 20;

// The Gram matrix is of rows centred on their median, which a minority cannot move. Uncentred,
// nearly equal rows would cancel; centred on the mean, one huge row would make them all cancel.
Status AddTileDistances(Lane& lane, DeviceTile tile) {
  cudaStream_t stream = lane.stream.get();
  const size_t n = tile.rows;
  const size_t chunks =
      std::clamp<size_t>(kMaxGramEntries / (n * n), 1, CeilDiv(tile.columns, kChunkColumns));
  const size_t depth = RoundUp(CeilDiv(tile.columns, chunks), 2);  // Keeps 16-byte alignment.
  const size_t width = chunks * depth;
  FEDAGG_TRY(lane.centred.Reserve(n * width * sizeof(double), "centred updates"));
  FEDAGG_TRY(lane.grams.Reserve(chunks * n * n * sizeof(double), "Gram matrices"));
  auto* const centred = lane.centred.data<double>();
  auto* const grams = lane.grams.data<double>();

  void* const median = lane.output.device.data();
  FEDAGG_TRY(Check(OrderedMean(stream, tile, n / 2, 1, median), "finding the centre"));
  FEDAGG_TRY(Check(Centre(stream, tile, median, width, centred), "centring the updates"));

  // To cuBLAS, which is column-major, each row is a column: the product is A^T A.
  const double one = 1;
  const double zero = 0;
  const auto order = static_cast<int>(n);
  const auto k = static_cast<int>(depth);
  const auto leading = static_cast<int>(width);
  FEDAGG_TRY(
      Check(cublasDgemmStridedBatched(lane.blas.get(), CUBLAS_OP_T, CUBLAS_OP_N, order, order, k,
                                      &one, centred, leading, k, centred, leading, k, &zero, grams,
                                      order, static_cast<int64_t>(n * n), static_cast<int>(chunks)),
            "multiplying the updates"));
  return Check(AddDistances(stream, tile, grams, chunks, lane.table.device.data<double>()),
               "summing distances");
}

// The sum stays on the device.
class CudaRunningSum final : public RunningSum {
 public:
  CudaRunningSum(TilePipeline& pipeline, DType dtype, size_t columns, DeviceMemory sums)
      : pipeline_(pipeline), dtype_(dtype), columns_(columns), sums_(std::move(sums)) {}

  Status Add(const std::byte* row, double weight) override {
    if (weight == 0) return {};
    FEDAGG_TRY(ClearIfStale());
    return pipeline_.Run(
        {dtype_, {&row, 1}, columns_}, nullptr, [&](Lane& lane, DeviceTile tile, size_t begin) {
          return Check(Accumulate(lane.stream.get(), tile, weight, sums_.data<double>() + begin),
                       "adding an update");
        });
  }

  Status Read(double divisor, std::byte* out) override {
    FEDAGG_TRY(ClearIfStale());
    return pipeline_.Run(
        {dtype_, {}, columns_}, out, [&](Lane& lane, DeviceTile tile, size_t begin) {
          return Check(Divide(lane.stream.get(), sums_.data<double>() + begin, tile.columns,
                              divisor, dtype_, lane.output.device.data()),
                       "dividing the sum");
        });
  }

  void Reset() override { stale_ = true; }

 private:
  Status ClearIfStale() {
    if (!std::exchange(stale_, false) || columns_ == 0) return {};
    const Lane& lane = pipeline_.lanes().front();
    FEDAGG_TRY(Check(cudaMemsetAsync(sums_.data(), 0, columns_ * sizeof(double), lane.stream.get()),
                     "clearing the sum"));
    return lane.Wait();  // The other lane is about to use it too.
  }

  TilePipeline& pipeline_;
  DType dtype_;
  size_t columns_;
  DeviceMemory sums_;
  bool stale_ = true;  // The sum is zero, whatever the memory holds.
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::string card, TilePipeline pipeline)
      : card_(std::move(card)), pipeline_(std::move(pipeline)) {}

  std::string_view name() const override { return "cuda"; }
  std::string Describe() const override { return card_; }

  Status Combine(const Rows& rows, std::span<const double> weights, double divisor,
                 std::byte* out) override {
    const WeightedRows used(rows, weights);
    const size_t bytes = std::span(used.weights).size_bytes();
    if (bytes == 0) {
      std::fill_n(out, rows.columns * SizeOf(rows.dtype), std::byte{0});
      return {};
    }
    for (Lane& lane : pipeline_.lanes()) {
      FEDAGG_TRY(lane.table.Reserve(bytes, "the weights"));
      std::ranges::copy(used.weights, lane.table.host.data<double>());
      FEDAGG_TRY(lane.table.Upload(bytes, lane.stream.get()));
      FEDAGG_TRY(lane.Wait());
    }
    return pipeline_.Run(
        {rows.dtype, used.data, rows.columns}, out, [&](Lane& lane, DeviceTile tile, size_t) {
          return Check(cuda::Combine(lane.stream.get(), tile, lane.table.device.data<double>(),
                                     divisor, lane.output.device.data()),
                       "combining the updates");
        });
  }

  Result<std::unique_ptr<RunningSum>> NewRunningSum(DType dtype, size_t columns) override {
    DeviceMemory sums;
    FEDAGG_TRY(sums.Reserve(columns * sizeof(double), "the running sum"));
    return std::make_unique<CudaRunningSum>(pipeline_, dtype, columns, std::move(sums));
  }

  Status Distances(const Rows& rows, DistanceMatrix& sums) override {
    FEDAGG_CHECK(sums.size() == rows.count());
    const size_t n = rows.count();
    const size_t bytes = n * n * sizeof(double);
    for (Lane& lane : pipeline_.lanes()) {
      FEDAGG_TRY(lane.table.Reserve(bytes, "the distances"));
      FEDAGG_TRY(Check(cudaMemsetAsync(lane.table.device.data(), 0, bytes, lane.stream.get()),
                       "clearing the distances"));
    }
    FEDAGG_TRY(pipeline_.Run(rows, nullptr, [](Lane& lane, DeviceTile tile, size_t) {
      return AddTileDistances(lane, tile);
    }));
    for (const Lane& lane : pipeline_.lanes()) {
      FEDAGG_TRY(lane.table.Download(bytes, lane.stream.get()));
      FEDAGG_TRY(lane.Wait());
      for (size_t i = 0; i < n; ++i) {
        for (size_t j = 0; j < i; ++j) sums.Add(i, j, lane.table.host.data<double>()[i * n + j]);
      }
    }
    return {};
  }

  Status OrderedMean(const Rows& rows, RankWindow window, std::byte* out) override {
    FEDAGG_CHECK(window.count > 0 && window.first + window.count <= rows.count());
    return pipeline_.Run(rows, out, [&](Lane& lane, DeviceTile tile, size_t) {
      return Check(cuda::OrderedMean(lane.stream.get(), tile, window.first, window.count,
                                     lane.output.device.data()),
                   "sorting the updates");
    });
  }

 private:
  std::string card_;
  TilePipeline pipeline_;
};

Result<std::string> DescribeFirstDevice() {
  int devices = 0;
  FEDAGG_TRY(Check(cudaGetDeviceCount(&devices), "looking for a GPU"));
  cudaDeviceProp device{};
  FEDAGG_TRY(Check(cudaGetDeviceProperties(&device, 0), "asking about the GPU"));
  return fmt::format("{}, compute capability {}.{}, {}", static_cast<const char*>(device.name),
                     device.major, device.minor, FormatSize(device.totalGlobalMem));
}

}  // namespace

Result<std::unique_ptr<Backend>> OpenCudaBackend(size_t tile_values) {
  const std::string card = FEDAGG_TRY(DescribeFirstDevice());
  auto backend =
      std::make_unique<CudaBackend>(card, FEDAGG_TRY(TilePipeline::Make(tile_values).In(card)));

  // A card older than any we compile for only shows it at the first launch.
  float value = 1;
  auto* const bytes = reinterpret_cast<std::byte*>(&value);
  const std::byte* const row = bytes;
  FEDAGG_TRY(backend->OrderedMean({DType::kF32, {&row, 1}, 1}, {0, 1}, bytes).In(card));
  return backend;
}

}  // namespace fedagg::cuda
