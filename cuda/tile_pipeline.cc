#include "cuda/tile_pipeline.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/base/buffer.h"
#include "cuda/host_copy.h"

namespace fedagg::cuda {
namespace {

// A job, with where its rows are: the inputs, then any output.
struct Plan {
  static Result<Plan> Of(const Mirrors& mirrors, const Job& job) {
    const Rows& rows = job.rows.source;
    Plan plan{job, {rows.data.begin(), rows.data.end()}};
    if (job.out != nullptr) plan.addresses.push_back(job.out);
    for (const std::byte* address : plan.addresses) {
      plan.locations.push_back(FEDAGG_TRY(mirrors.Locate(address, rows.dtype)));
    }
    if (job.rows.mixing != nullptr) plan.EncodeMixes(*job.rows.mixing);
    return plan;
  }

  // DeviceMixes's starts, then its terms.
  void EncodeMixes(const Mixing& mixing) {
    const auto append = [&](Bytes bytes) { mixes.insert(mixes.end(), bytes.begin(), bytes.end()); };
    std::vector<size_t> starts = {0};
    for (const Mix& mix : mixing.distinct) starts.push_back(starts.back() + mix.size());
    append(std::as_bytes(std::span(starts)));
    for (const Mix& mix : mixing.distinct) append(std::as_bytes(std::span(mix)));
  }

  // Work goes where the mirrors have their columns.
  Columns Share(size_t shard, size_t shards) const {
    const size_t columns = job.rows.source.columns;
    const auto anchor = std::ranges::find(locations, Location::kMirror, &Location::kind);
    if (anchor == locations.end()) return ShareOf(columns, shard, shards);
    const auto within = [&](size_t column) {
      return std::clamp(column, anchor->column, anchor->column + columns) - anchor->column;
    };
    const Columns held = anchor->mirror->share(shard);
    return {within(held.begin), within(held.end)};
  }

  // Null for a row in host memory.
  std::byte* OnDevice(size_t row, size_t shard, Columns columns) const {
    const auto [kind, mirror, first] = locations[row];
    if (kind == Location::kHost) return nullptr;
    if (kind == Location::kMirror) {
      return mirror->Find(shard, {first + columns.begin, first + columns.end});
    }
    return const_cast<std::byte*>(addresses[row]) + columns.begin * SizeOf(job.rows.source.dtype);
  }

  const Job& job;
  std::vector<const std::byte*> addresses;
  std::vector<Location> locations;
  std::vector<std::byte> mixes;
};

// One device's share of a job, a tile at a time.
class Pass {
 public:
  Pass(const Plan& plan, Devices& devices, size_t shard)
      : plan_(plan),
        job_(plan.job),
        device_(devices[shard]),
        shard_(shard),
        share_(plan.Share(shard, devices.size())),
        downloads_(job_.out != nullptr && plan.locations.back().kind == Location::kHost) {
    for (size_t row = 0; row < source().count(); ++row) {
      if (plan.locations[row].kind == Location::kHost) streamed_.push_back(source().data[row]);
    }
    width_ = Width();
  }

  size_t tiles() const { return CeilDiv(share_.size(), width_); }

  // All allocation is here, ahead of the loop.
  Status Prepare() {
    FEDAGG_TRY(device_.Select());
    const Bytes constants = mixing() != nullptr ? Bytes(plan_.mixes) : job_.constants;
    for (Lane& lane : std::span(device_.lanes).first(std::min(tiles(), device_.lanes.size()))) {
      FEDAGG_TRY(lane.input.Reserve(streamed_.size() * width_ * size(), "a tile of the updates"));
      FEDAGG_TRY(lane.output.Reserve(downloads_ ? width_ * size() : 0, "a tile of the result"));
      FEDAGG_TRY(lane.addresses.Reserve(table_bytes(), "the rows' addresses"));
      FEDAGG_TRY(lane.constants.Reserve(constants.size(), "the weights"));
      FEDAGG_TRY(lane.mixed.Reserve(mixed_per_column() * width_, "mixed updates"));
      FEDAGG_TRY(lane.scratch.Reserve(job_.scratch_per_column * width_, "scratch"));
      std::ranges::copy(constants, lane.constants.host.data());
      if (job_.prepare) FEDAGG_TRY(job_.prepare(lane, device_, width_));
    }
    return {};
  }

  // Collects the tile that this step's lane last took, and gives it the next.
  Status Advance(size_t step) {
    const size_t lanes = device_.lanes.size();
    Lane& lane = device_.lanes[step % lanes];
    if (step >= lanes && step - lanes < tiles()) {
      FEDAGG_TRY(lane.Wait());
      const Columns done = Tile(step - lanes);
      if (downloads_) {
        CopyOnHost(lane.output.host.data(), done.size() * size(), job_.out + done.begin * size());
      }
    }
    if (step >= tiles()) return {};
    FEDAGG_TRY(device_.Select());
    lane.busy = true;
    const size_t constants = std::max(plan_.mixes.size(), job_.constants.size());
    if (step < lanes && constants > 0) {
      FEDAGG_TRY(lane.constants.Upload(constants, lane.stream.get()));
    }
    return Queue(lane, Tile(step));
  }

 private:
  const Rows& source() const { return job_.rows.source; }
  const Mixing* mixing() const { return job_.rows.mixing; }
  size_t size() const { return SizeOf(source().dtype); }
  size_t mixed_size() const { return SizeOf(RealOf(source().dtype)); }
  size_t mixed_per_column() const {
    return mixing() != nullptr ? mixing()->distinct.size() * mixed_size() : 0;
  }
  size_t table_bytes() const {
    return (source().count() + (mixing() != nullptr ? job_.rows.count() : 0)) * sizeof(void*);
  }

  // With everything in place on the device, the whole share is one tile.
  size_t Width() const {
    const TileLimits& limits = device_.limits();
    size_t width = std::min(RoundUp(share_.size(), kColumnStep), kMostTileColumns);
    const auto fit = [&](size_t per_column, size_t limit) {
      if (per_column > 0) width = std::min(width, limit / per_column);
    };
    fit(streamed_.size() * size(), limits.input);
    fit(downloads_ || !streamed_.empty() ? size() : 0, limits.row());
    fit(mixed_per_column(), limits.scratch());
    fit(job_.scratch_per_column, limits.scratch());
    return std::max(width / kColumnStep * kColumnStep, kColumnStep);
  }

  Columns Tile(size_t index) const {
    const size_t begin = share_.begin + index * width_;
    return {begin, std::min(begin + width_, share_.end)};
  }

  Status Queue(Lane& lane, Columns columns) {
    DeviceTile tile = FEDAGG_TRY(Send(lane, columns));
    if (mixing() != nullptr) tile = FEDAGG_TRY(Mix(lane, tile));
    DeviceRow out{source().dtype, nullptr};
    if (job_.out != nullptr) {
      out.values = downloads_ ? lane.output.device.data()
                              : plan_.OnDevice(source().count(), shard_, columns);
    }
    FEDAGG_TRY(job_.work({lane, shard_, columns, tile, out}));
    return downloads_ ? lane.output.Download(columns.size() * size(), lane.stream.get()) : Status();
  }

  // Sends the rows that are not on the device, and the addresses of all, the mixed ones last.
  Result<DeviceTile> Send(Lane& lane, Columns columns) const {
    const size_t pitch = RoundUp(columns.size(), kColumnStep) * size();
    if (!streamed_.empty()) {
      GatherOnHost(streamed_, columns.begin * size(), columns.size() * size(),
                   lane.input.host.data(), pitch);
      FEDAGG_TRY(lane.input.Upload(streamed_.size() * pitch, lane.stream.get()));
    }
    DeviceTile tile{source().dtype, lane.addresses.device.data<const void*>(), source().count(),
                    columns.size(), true};
    const void** address = lane.addresses.host.data<const void*>();
    for (size_t row = 0, streamed = 0; row < tile.count; ++row, ++address) {
      *address = plan_.OnDevice(row, shard_, columns);
      if (*address == nullptr) *address = lane.input.device.data() + streamed++ * pitch;
      tile.aligned &= reinterpret_cast<uintptr_t>(*address) % kPackBytes == 0;
    }
    if (mixing() != nullptr) {
      for (const size_t mix : mixing()->of_row) {
        *address++ = lane.mixed.data() + mix * width_ * mixed_size();
      }
    }
    if (table_bytes() > 0) FEDAGG_TRY(lane.addresses.Upload(table_bytes(), lane.stream.get()));
    return tile;
  }

  Result<DeviceTile> Mix(const Lane& lane, const DeviceTile& tile) const {
    const size_t count = mixing()->distinct.size();
    const auto* starts = lane.constants.device.data<size_t>();
    const DeviceMixes mixes{starts, reinterpret_cast<const Term*>(starts + count + 1), count};
    FEDAGG_TRY(Check(MixRows(lane.stream.get(), tile, mixes, width_, lane.mixed.data()),
                     "mixing the updates"));
    return DeviceTile{RealOf(tile.dtype), tile.rows + tile.count, job_.rows.count(), tile.columns,
                      true};
  }

  const Plan& plan_;
  const Job& job_;
  Device& device_;
  size_t shard_;
  Columns share_;
  bool downloads_;
  std::vector<const std::byte*> streamed_;
  size_t width_;
};

Status RunPasses(Devices& devices, const Mirrors& mirrors, const Job& job) {
  FEDAGG_TRY(devices.front().Select());
  const Plan plan = FEDAGG_TRY(Plan::Of(mirrors, job));
  FEDAGG_TRY(WaitForAll(devices));  // For uploads.
  std::vector<Pass> passes;
  passes.reserve(devices.size());
  size_t steps = 0;
  for (size_t shard = 0; shard < devices.size(); ++shard) {
    FEDAGG_TRY(passes.emplace_back(plan, devices, shard).Prepare());
    steps = std::max(steps, passes.back().tiles() + devices[shard].lanes.size());
  }
  for (size_t step = 0; step < steps; ++step) {
    for (Pass& pass : passes) FEDAGG_TRY(pass.Advance(step));
  }
  return {};
}

}  // namespace

Status Run(Devices& devices, const Mirrors& mirrors, const Job& job) {
  FEDAGG_CHECK(job.constants.empty() || job.rows.mixing == nullptr);
  if (job.rows.source.columns == 0) return {};
  return Settled(devices, RunPasses(devices, mirrors, job));
}

}  // namespace fedagg::cuda
