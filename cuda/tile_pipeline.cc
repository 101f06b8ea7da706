#include "cuda/tile_pipeline.h"

#include <algorithm>
#include <vector>

#include "cuda/mix_table.h"
#include "cuda/placement.h"
#include "cuda/tile_sender.h"

namespace fedagg::cuda {
namespace {

// Processes one device's shard of the segments of one dtype, one tile at a time.
class ShardPass {
 public:
  ShardPass(const Job& job, Bytes constants, const Placement& placement, Devices& devices,
            size_t shard)
      : job_(job),
        constants_(constants),
        device_(devices[shard]),
        shard_(shard),
        dtype_(placement.dtype()),
        sender_(placement, job.mixing, shard, device_.limits()),
        tiles_(CutIntoTiles(placement.ShardRanges(devices, shard),
                            std::max(sender_.MaxWidth(), job.column_step), job.column_step)) {}

  size_t steps() const { return tiles_.size() + device_.slots.size(); }

  // Does all the allocation, so that Advance allocates no device memory.
  Status Prepare() {
    size_t width = 0;
    size_t slices = 0;
    size_t positions = 0;
    for (const Tile& tile : tiles_) {
      width = std::max(width, WidthOf(tile));
      slices = std::max(slices, tile.size());
      positions = std::max(positions, tile.back().position + tile.back().columns.size());
    }
    FEDAGG_TRY(device_.Select());
    for (StreamSlot& slot :
         std::span(device_.slots).first(std::min(tiles_.size(), device_.slots.size()))) {
      FEDAGG_TRY(sender_.Reserve(slot, width, slices));
      FEDAGG_TRY(slot.constants.Reserve(constants_.size(), "the weights"));
      std::ranges::copy(constants_, slot.constants.host.data());
      if (job_.prepare) FEDAGG_TRY(job_.prepare(slot, device_, positions));
    }
    return {};
  }

  // Collects the result of the previous tile in this step's slot, and then sends the next tile.
  Status Advance(size_t step) {
    const size_t slots = device_.slots.size();
    StreamSlot& slot = device_.slots[step % slots];
    const bool has_next = step < tiles_.size();
    if (step >= slots && step < steps() && (has_next || !job_.leaves_work_queued)) {
      FEDAGG_TRY(slot.Wait());
      sender_.Collect(slot, tiles_[step - slots]);
    }
    if (!has_next) return {};
    FEDAGG_TRY(device_.Select());
    slot.busy = true;
    if (step < slots && !constants_.empty()) {
      FEDAGG_TRY(slot.constants.Upload(constants_.size(), slot.stream.get()));
    }
    const Tile& tile = tiles_[step];
    const DeviceTile sent = FEDAGG_TRY(sender_.Send(slot, tile));
    const DeviceOutput out{dtype_, device_.wrote_not_finite.data<int>()};
    FEDAGG_TRY(job_.work({slot, device_, shard_, tile, sent, out}));
    return sender_.QueueDownload(slot, tile);
  }

 private:
  const Job& job_;
  Bytes constants_;
  Device& device_;
  size_t shard_;
  DType dtype_;
  TileSender sender_;
  std::vector<Tile> tiles_;
};

Status RunPasses(Engine& engine, const Job& job, Bytes constants, DType dtype) {
  Devices& devices = engine.devices;
  FEDAGG_TRY(devices.front().Select());
  const Placement placement = FEDAGG_TRY(Placement::Of(engine, job.segments, job.state, dtype));
  FEDAGG_TRY(WaitForAll(devices));  // Wait for uploads, and for the previous dtype's tiles.
  std::vector<ShardPass> passes;
  passes.reserve(devices.size());
  size_t steps = 0;
  for (size_t shard = 0; shard < devices.size(); ++shard) {
    FEDAGG_TRY(passes.emplace_back(job, constants, placement, devices, shard).Prepare());
    steps = std::max(steps, passes.back().steps());
  }
  for (size_t step = 0; step < steps; ++step) {
    for (ShardPass& pass : passes) FEDAGG_TRY(pass.Advance(step));
  }
  return {};
}

}  // namespace

Status Run(Engine& engine, const Job& job) {
  FEDAGG_CHECK(job.constants.empty() || job.mixing == nullptr);
  const auto mixes = job.mixing != nullptr ? EncodeMixes(*job.mixing) : std::vector<std::byte>();
  const Bytes constants = job.mixing != nullptr ? Bytes(mixes) : job.constants;
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    if (std::ranges::none_of(job.segments,
                             [&](const RowSegment& one) { return Has(one, dtype); })) {
      continue;
    }
    FEDAGG_TRY(WaitIfFailed(engine.devices, RunPasses(engine, job, constants, dtype)));
  }
  return {};
}

}  // namespace fedagg::cuda
