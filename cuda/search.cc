#include "cuda/search.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {
namespace {

constexpr NotFiniteCode kNotFound = std::numeric_limits<NotFiniteCode>::max();

Result<NotFiniteCode> Search(const TileWork& tile_work) {
  constexpr std::string_view kDoing = "checking values";
  const HostDeviceBuffer& code = tile_work.slot.totals;
  FEDAGG_TRY(
      Check(cudaMemsetAsync(code.device.data(), 0xFF, sizeof(NotFiniteCode), tile_work.stream()),
            kDoing));
  FEDAGG_TRY(
      Check(FindNotFinite(tile_work.stream(), tile_work.tile, code.device.data<NotFiniteCode>()),
            kDoing));
  FEDAGG_TRY(code.Download(sizeof(NotFiniteCode), tile_work.stream()));
  FEDAGG_TRY(tile_work.slot.Wait());
  return *code.host.data<NotFiniteCode>();
}

}  // namespace

Result<std::optional<NotFiniteInSegment>> FindNotFinite(Engine& engine, RowSegments segments) {
  std::optional<NotFiniteInSegment> first;
  const auto prepare = [](StreamSlot& slot, const Device&, size_t) {
    return slot.totals.Reserve(sizeof(NotFiniteCode), "a search");
  };
  const auto work = [&](const TileWork& tile_work) -> Status {
    const NotFiniteCode code = FEDAGG_TRY(Search(tile_work));
    if (code == kNotFound) return {};
    const size_t position = code / 2;
    const Slice& slice =
        *std::prev(std::ranges::upper_bound(tile_work.slices, position, {}, &Slice::position));
    const NotFiniteInSegment found{
        slice.segment, {slice.columns.begin + (position - slice.position), code % 2 == 1}};
    if (!first || std::pair(found.segment, found.value.element) <
                      std::pair(first->segment, first->value.element)) {
      first = found;
    }
    return {};
  };
  FEDAGG_TRY(Run(engine, {.segments = segments, .prepare = prepare, .work = work}));
  return first;
}

}  // namespace fedagg::cuda
