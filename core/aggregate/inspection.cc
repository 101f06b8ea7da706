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

Inspection Inspect(const Schema& schema, std::span<const std::byte* const> tensors,
                   Accelerator* accelerator) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr) continue;
    const DType dtype = schema.tensors()[i].type.dtype;
    const Bytes values(tensors[i], schema.extent(i).size);
    Status status;
    if (accelerator == nullptr || !IsFloat(dtype)) {
      status = CheckOnAllCores(dtype, values);
    } else if (const auto found = FEDAGG_TRY(accelerator->FindNotFinite(dtype, values))) {
      status = found->AsError();
    }
    if (!status.ok()) return std::optional(std::move(status).In(schema.Label(i)).error());
  }
  return std::nullopt;
}

Status RequireUsable(Inspection inspection, std::string_view context) {
  const std::optional<Error> fault = FEDAGG_TRY(std::move(inspection));
  return fault ? Status(*fault).In(context) : Status();
}

}  // namespace fedagg
