#include "cuda/state.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cuda/batch_copy.h"
#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {
namespace {

class CudaRunningSum final : public RunningSum {
 public:
  CudaRunningSum(Engine& engine, std::span<const ArrayType> arrays, std::vector<ShardedRow> sums)
      : engine_(engine), arrays_(arrays.begin(), arrays.end()), sums_(std::move(sums)) {}

  Status AddAll(std::span<const Addend> models) override {
    for (const Addend& model : models) {
      if (model.weight != 0) FEDAGG_TRY(AddOne(model.rows, model.weight));
    }
    return {};
  }

  Status Read(double divisor, std::span<std::byte* const> outs) override {
    std::vector<RowSegment> segments;
    segments.reserve(arrays_.size());
    for (const auto& [dtype, columns] : arrays_) {
      segments.push_back({{dtype, {}, columns}, outs[segments.size()]});
    }
    return RunWithSums(segments, [&](const TileWork& tile_work) {
      return Check(Divide(tile_work.stream(), tile_work.tile, divisor, tile_work.out),
                   "dividing the sum");
    });
  }

  Status VisitUnrounded(const UnroundedVisitor& visit) override {
    for (size_t i = 0; i < sums_.size(); ++i) {
      Buffer on_host = FEDAGG_TRY(Buffer::Allocate(arrays_[i].columns * sizeof(double)));
      if (stale_) {
        std::ranges::fill(on_host.as<double>(), 0.0);
      } else {
        std::byte* const start = on_host.bytes().data();
        FEDAGG_TRY(WaitIfFailed(engine_.devices, sums_[i].Download(start, engine_.registry)));
        FEDAGG_TRY(WaitForAll(engine_.devices));
      }
      FEDAGG_TRY(visit(i, 0, on_host.as<double>()));
    }
    return {};
  }

  void Reset() override { stale_ = true; }

 private:
  Status AddOne(std::span<const std::byte* const> rows, double weight) {
    std::vector<RowSegment> segments;
    segments.reserve(arrays_.size());
    for (const auto& [dtype, columns] : arrays_) {
      segments.push_back({{dtype, rows.subspan(segments.size(), 1), columns}});
    }
    return RunWithSums(segments, [&](const TileWork& tile_work) {
      return Check(Accumulate(tile_work.stream(), tile_work.tile, weight), "adding an update");
    });
  }

  Status RunWithSums(RowSegments segments, std::function<Status(const TileWork&)> work) {
    const bool stale = std::exchange(stale_, false);
    std::vector<const ShardedRow*> state;
    for (const ShardedRow& sums : sums_) {
      if (stale) FEDAGG_TRY(WaitIfFailed(engine_.devices, sums.QueueClear()));
      state.push_back(&sums);
    }
    return Run(engine_, {.segments = segments, .state = state, .work = std::move(work)});
  }

  Engine& engine_;
  std::vector<ArrayType> arrays_;
  std::vector<ShardedRow> sums_;
  bool stale_ = true;  // If true, the sum is zero, whatever the memory holds.
};

// The moments of one array on the devices. As in MomentLayout, there are two generations.
struct DeviceMoments {
  static Result<DeviceMoments> Load(Engine& engine, MomentState& state) {
    DeviceMoments moments{&state};
    while (moments.rows.size() < 4) {
      moments.rows.push_back(
          FEDAGG_TRY(ShardedRow::Allocate(engine.devices, RealOf(state.layout.dtype),
                                          state.layout.columns, "the optimizer's moments")));
    }
    const MomentRows<std::byte> saved = state.Before(0);
    if (saved.first == nullptr) return moments;
    const auto upload = [&]() -> Status {
      FEDAGG_TRY(moments.before().first->Upload(saved.first, engine.registry));
      FEDAGG_TRY(moments.before().second->Upload(saved.second, engine.registry));
      return WaitForAll(engine.devices);
    };
    FEDAGG_TRY(WaitIfFailed(engine.devices, upload()));
    return moments;
  }

  MomentRows<const ShardedRow> Generation(size_t step) const {
    return {&rows[step % 2 * 2], &rows[step % 2 * 2 + 1]};
  }
  MomentRows<const ShardedRow> before() const { return Generation(state->layout.steps + 1); }
  MomentRows<const ShardedRow> after() const { return Generation(state->layout.steps); }

  MomentState* state;
  std::vector<ShardedRow> rows;
};

// Steps read only the moments on the devices. Each step also downloads its moments to the host, so
// that they survive a device fault.
class CudaMoments final : public Moments {
 public:
  CudaMoments(Engine& engine, std::vector<DeviceMoments> arrays)
      : engine_(engine), arrays_(std::move(arrays)) {
    for (const DeviceMoments& array : arrays_) {
      (void)engine_.registry.Register(array.state->memory);  // A failure only slows the downloads.
    }
  }

  // Unregisters the states' memory, because the states may move to another back end. It selects a
  // device first: freeing memory on a thread without a selected device would create a context on
  // GPU 0.
  ~CudaMoments() override {
    cudaSetDevice(engine_.devices.front().ordinal());
    for (const DeviceMoments& array : arrays_) array.state->memory.Attach(nullptr);
  }

  Status Step(const StepSettings& settings, std::span<const std::byte* const> references,
              std::span<std::byte* const> aggregates) override {
    std::vector<std::array<const std::byte*, 2>> rows(arrays_.size());
    std::vector<RowSegment> segments;
    std::vector<const ShardedRow*> state;
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const DeviceMoments& array = arrays_[i];
      const MomentLayout& layout = array.state->layout;
      rows[i] = {references[i], aggregates[i]};
      segments.push_back({{layout.dtype, rows[i], layout.columns}, aggregates[i]});
      state.insert(state.end(), {array.after().first, array.after().second});
      if (layout.steps > 0)
        state.insert(state.end(), {array.before().first, array.before().second});
    }
    const auto work = [&](const TileWork& tile_work) {
      return Check(cuda::Step(tile_work.stream(), tile_work.tile, settings, tile_work.out),
                   "taking the optimizer's step");
    };
    FEDAGG_TRY(Run(engine_, {.segments = segments, .state = state, .work = work}));
    return Download(settings.kind);
  }

 private:
  Status Download(StepKind kind) {
    for (size_t shard = 0; shard < engine_.devices.size(); ++shard) {
      std::vector<ByteCopy> copies;
      for (const DeviceMoments& array : arrays_) {
        const MomentRows<std::byte> host = array.state->After(0);
        copies.push_back(array.after().first->CopyOfShard(shard, host.first));
        if (kind == StepKind::kMomentum) continue;
        copies.push_back(array.after().second->CopyOfShard(shard, host.second));
      }
      FEDAGG_TRY(CopyMany(engine_, shard, copies, Direction::kToHost));
    }
    return {};
  }

  Engine& engine_;
  std::vector<DeviceMoments> arrays_;
};

}  // namespace

Result<std::unique_ptr<RunningSum>> NewRunningSum(Engine& engine,
                                                  std::span<const ArrayType> arrays) {
  std::vector<ShardedRow> sums;
  for (const ArrayType& array : arrays) {
    sums.push_back(FEDAGG_TRY(
        ShardedRow::Allocate(engine.devices, DType::kF64, array.columns, "the running sum")));
  }
  return std::make_unique<CudaRunningSum>(engine, arrays, std::move(sums));
}

Result<std::unique_ptr<Moments>> NewMoments(Engine& engine, std::span<MomentState* const> states) {
  std::vector<DeviceMoments> arrays;
  for (MomentState* state : states)
    arrays.push_back(FEDAGG_TRY(DeviceMoments::Load(engine, *state)));
  return std::make_unique<CudaMoments>(engine, std::move(arrays));
}

}  // namespace fedagg::cuda
