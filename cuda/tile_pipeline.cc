#include "cuda/tile_pipeline.h"

#include <algorithm>

#include "core/base/buffer.h"

namespace fedagg::cuda {
namespace {

// Rows start a multiple of this many elements apart, so that a warp's loads are aligned.
constexpr size_t kPitchStep = 64;
// Even a single row is cut up, so that filling one lane overlaps the other's copy.
constexpr size_t kMaxTileColumns = size_t{1} << 20;

Result<DeviceTile> Upload(Lane& lane, const Rows& rows, size_t begin, size_t columns) {
  const size_t size = SizeOf(rows.dtype);
  const size_t pitch = RoundUp(columns, kPitchStep);
  const size_t bytes = rows.count() * pitch * size;
  FEDAGG_TRY(lane.input.Reserve(bytes, "a tile of the updates"));
  FEDAGG_TRY(lane.output.Reserve(columns * size, "a tile of the result"));
  for (size_t i = 0; i < rows.count(); ++i) {
    std::copy_n(rows.data[i] + begin * size, columns * size,
                lane.input.host.data() + i * pitch * size);
  }
  if (bytes > 0) FEDAGG_TRY(lane.input.Upload(bytes, lane.stream.get()));
  return DeviceTile{rows.dtype, lane.input.device.data(), rows.count(), columns, pitch};
}

}  // namespace

Status Lane::Wait() const { return Check(cudaStreamSynchronize(stream.get()), "running kernels"); }

Result<TilePipeline> TilePipeline::Make(size_t tile_values) {
  TilePipeline pipeline(tile_values);
  for (Lane& lane : pipeline.lanes_) {
    lane.stream = FEDAGG_TRY(NewStream());
    lane.blas = FEDAGG_TRY(NewBlas(lane.stream.get()));
  }
  return pipeline;
}

Status TilePipeline::Run(const Rows& rows, std::byte* out, const Work& work) {
  Status status = RunTiles(rows, out, work);
  if (!status.ok()) {
    for (const Lane& lane : lanes_) (void)lane.Wait();  // The first error is the one to report.
  }
  return status;
}

Status TilePipeline::RunTiles(const Rows& rows, std::byte* out, const Work& work) {
  const size_t width =
      std::min(RoundUp(CeilDiv(tile_values_, std::max<size_t>(rows.count(), 1)), kPitchStep),
               kMaxTileColumns);
  const size_t tiles = CeilDiv(rows.columns, width);
  const size_t size = SizeOf(rows.dtype);
  const auto columns = [&](size_t tile) { return std::min(width, rows.columns - tile * width); };

  // Each step collects the tile that its lane last took, and gives it the next.
  for (size_t tile = 0; tile < tiles + lanes_.size(); ++tile) {
    Lane& lane = lanes_[tile % lanes_.size()];
    FEDAGG_TRY(lane.Wait());
    if (out != nullptr && tile >= lanes_.size()) {
      const size_t done = tile - lanes_.size();
      std::copy_n(lane.output.host.data(), columns(done) * size, out + done * width * size);
    }
    if (tile >= tiles) continue;
    const DeviceTile uploaded = FEDAGG_TRY(Upload(lane, rows, tile * width, columns(tile)));
    FEDAGG_TRY(work(lane, uploaded, tile * width));
    if (out != nullptr) FEDAGG_TRY(lane.output.Download(columns(tile) * size, lane.stream.get()));
  }
  return {};
}

}  // namespace fedagg::cuda
