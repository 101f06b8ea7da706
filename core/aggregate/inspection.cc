#include "core/aggregate/inspection.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <algorithm>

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

}  // namespace

Inspection InspectTensor(DType dtype, Bytes values, Accelerator* accelerator) {
  if (accelerator == nullptr || !IsFloat(dtype)) {
    const Status status = CheckOnAllCores(dtype, values);
    return status.ok() ? std::nullopt : std::optional(status.error());
  }
  const auto found = FEDAGG_TRY(accelerator->FindNotFinite(dtype, values));
  return found ? std::optional(found->AsError()) : std::nullopt;
}

Inspection Inspect(const Schema& schema, std::span<const std::byte* const> tensors,
                   Accelerator* accelerator) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr) continue;
    const DType dtype = ComponentOf(schema.tensors()[i].type.dtype);
    const Bytes values(tensors[i], schema.extent(i).size);
    if (const auto fault = FEDAGG_TRY(InspectTensor(dtype, values, accelerator))) {
      return std::optional(Fail("{}: {}", schema.Label(i), fault->message));
    }
  }
  return std::nullopt;
}

}  // namespace fedagg
