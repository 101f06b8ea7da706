#include "core/aggregate/finite_check.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/base/buffer.h"
#include "core/tensor/values.h"

namespace fedagg {
namespace {

Status CheckOnAllCores(DType dtype, Bytes values) {
  using Pages = tbb::blocked_range<size_t>;
  constexpr size_t kPage = 4096;
  const auto check = [&](const Pages& pages, bool so_far) {
    const Bytes rest = values.subspan(pages.begin() * kPage);
    return so_far &&
           CheckValues(dtype, rest.first(std::min(rest.size(), pages.size() * kPage))).ok();
  };
  const Pages all(0, CeilDiv(values.size(), kPage), 128);
  if (tbb::parallel_reduce(all, true, check, std::logical_and())) return {};
  return CheckValues(dtype, values);
}

RowSegment SegmentOf(DType dtype, const std::byte* const& start, size_t bytes) {
  return {{dtype, {&start, 1}, bytes / SizeOf(dtype)}};
}

// Searches all float tensors in one call. In the result, `segment` is the position of the tensor.
Result<std::optional<NotFiniteInSegment>> SearchFloats(const Schema& schema,
                                                       std::span<const std::byte* const> tensors,
                                                       Accelerator& accelerator) {
  std::vector<RowSegment> segments;
  std::vector<size_t> positions;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr || !IsFloat(ComponentAt(schema, i))) continue;
    segments.push_back(SegmentOf(ComponentAt(schema, i), tensors[i], schema.extent(i).size));
    positions.push_back(i);
  }
  auto found = FEDAGG_TRY(accelerator.FindNotFinite(segments));
  if (found) found->segment = positions[found->segment];
  return found;
}

enum class Floats { kChecked, kSkipped };

std::optional<Error> SearchOnHost(const Schema& schema, std::span<const std::byte* const> tensors,
                                  Floats floats) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr) continue;
    const DType dtype = ComponentAt(schema, i);
    if (IsFloat(dtype) ? floats == Floats::kSkipped : dtype != DType::kBool) continue;
    const Status status = CheckOnAllCores(dtype, {tensors[i], schema.extent(i).size});
    if (!status.ok()) return Fail("{}: {}", schema.Label(i), status.error().message);
  }
  return std::nullopt;
}

}  // namespace

FiniteCheck FindInvalidTensorValue(DType dtype, Bytes values, Accelerator* accelerator) {
  if (accelerator == nullptr || !IsFloat(dtype)) {
    const Status status = CheckOnAllCores(dtype, values);
    return status.ok() ? std::nullopt : std::optional(status.error());
  }
  const std::byte* const start = values.data();
  const auto found =
      FEDAGG_TRY(accelerator->FindNotFinite(std::array{SegmentOf(dtype, start, values.size())}));
  return found ? std::optional(found->value.AsError()) : std::nullopt;
}

FiniteCheck FindInvalidValue(const Schema& schema, std::span<const std::byte* const> tensors,
                             Accelerator* accelerator) {
  if (accelerator == nullptr) return SearchOnHost(schema, tensors, Floats::kChecked);
  const auto found = FEDAGG_TRY(SearchFloats(schema, tensors, *accelerator));
  const auto earlier = found ? tensors.first(found->segment) : tensors;
  if (auto fault = SearchOnHost(schema, earlier, Floats::kSkipped); fault || !found) return fault;
  return std::optional(
      Fail("{}: {}", schema.Label(found->segment), found->value.AsError().message));
}

FiniteCheck FindInvalidResultValue(const Schema& schema, std::span<const std::byte* const> tensors,
                                   Accelerator* accelerator) {
  if (accelerator != nullptr && !accelerator->TakeWroteNotFinite()) {
    return SearchOnHost(schema, tensors, Floats::kSkipped);
  }
  return FindInvalidValue(schema, tensors, accelerator);
}

}  // namespace fedagg
