#include "cuda/search.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {
namespace {

constexpr Finding kNothing = std::numeric_limits<Finding>::max();

Result<Finding> Search(const Piece& piece) {
  constexpr std::string_view kDoing = "checking values";
  const HostDeviceBuffer& finding = piece.lane.totals;
  FEDAGG_TRY(
      Check(cudaMemsetAsync(finding.device.data(), 0xFF, sizeof(Finding), piece.stream()), kDoing));
  FEDAGG_TRY(
      Check(FindNotFinite(piece.stream(), piece.tile, finding.device.data<Finding>()), kDoing));
  FEDAGG_TRY(finding.Download(sizeof(Finding), piece.stream()));
  FEDAGG_TRY(piece.lane.Wait());
  return *finding.host.data<Finding>();
}

}  // namespace

Result<std::optional<NotFiniteInSegment>> FindNotFinite(Engine& engine, RowSegments segments) {
  std::optional<NotFiniteInSegment> first;
  const auto prepare = [](Lane& lane, const Device&, size_t) {
    return lane.totals.Reserve(sizeof(Finding), "a search");
  };
  const auto work = [&](const Piece& piece) -> Status {
    const Finding finding = FEDAGG_TRY(Search(piece));
    if (finding == kNothing) return {};
    const size_t position = finding / 2;
    const Slice& slice =
        *std::prev(std::ranges::upper_bound(piece.slices, position, {}, &Slice::position));
    const NotFiniteInSegment found{
        slice.segment, {slice.columns.begin + (position - slice.position), finding % 2 == 1}};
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
