#include "core/aggregate/rebase.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/aggregate/model_ranges.h"
#include "core/tensor/values.h"
#include "core/update/convert_kernel.h"

namespace fedagg {
namespace {

// At most this much of each spilled model is in memory at once.
constexpr size_t kRebaseWindowBytes = size_t{1} << 20;

void RebaseValues(DType dtype, std::span<std::byte> update, Bytes base, Bytes global) {
  using Tile = std::array<double, 512>;
  Tile moved;
  Tile before;
  Tile after;
  const double largest = LargestOf(dtype);
  const size_t tile_bytes = moved.size() * SizeOf(dtype);
  for (size_t done = 0; done < update.size(); done += tile_bytes) {
    const size_t count = std::min(tile_bytes, update.size() - done) / SizeOf(dtype);
    const auto load = [&](Bytes values, Tile& tile) {
      cpu::Convert(dtype, &values[done], count, DType::kF64,
                   reinterpret_cast<std::byte*>(tile.data()));
    };
    load(update, moved);
    load(base, before);
    load(global, after);
    for (size_t i = 0; i < count; ++i) {
      const double step = std::isfinite(before[i]) ? moved[i] - before[i] : 0;
      moved[i] = std::isfinite(after[i]) ? std::clamp(after[i] + step, -largest, largest) : 0;
    }
    cpu::Convert(DType::kF64, reinterpret_cast<const std::byte*>(moved.data()), count, dtype,
                 &update[done]);
  }
}

}  // namespace

Status Rebase(Model& update, const Model& base, const Model& global,
              const std::vector<bool>& buffers) {
  for (const ModelRange& range : SplitByRole(global.schema(), buffers)) {
    if (!range.IsTrained()) continue;
    const auto& [dtype, start, columns] = range.segment;
    const size_t end = start + columns * SizeOf(dtype);
    for (size_t offset = start; offset < end; offset += kRebaseWindowBytes) {
      const auto window = [&](const Model& model) {
        return model.bytes().subspan(offset, std::min(kRebaseWindowBytes, end - offset));
      };
      Buffer moved = FEDAGG_TRY(update.View(window(update)));
      const Buffer before = FEDAGG_TRY(base.View(window(base)));
      RebaseValues(dtype, moved.bytes(), before.bytes(), window(global));
      update.Evict(window(update));
      base.Evict(window(base));
    }
  }
  return {};
}

}  // namespace fedagg
