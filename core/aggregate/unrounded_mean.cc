#include "core/aggregate/unrounded_mean.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/update/convert_kernel.h"

namespace fedagg {

Status VisitUnroundedOrderedMean(Backend& backend, RowSegments segments, const Mixing* mixing,
                                 Window window, const UnroundedVisitor& visit) {
  constexpr size_t kWideValues = size_t{1} << 21;
  const size_t count = segments.front().rows.count();
  const size_t step = std::max<size_t>(kWideValues / count, 1);
  Buffer memory = FEDAGG_TRY(Buffer::Allocate((count + 1) * step * sizeof(double)));
  const auto wide_row = [&](size_t row) { return &memory.bytes()[row * step * sizeof(double)]; };
  std::vector<const std::byte*> wide_rows(count);
  for (size_t row = 0; row < count; ++row) wide_rows[row] = wide_row(row);
  std::byte* const spare = wide_row(count);

  for (size_t array = 0; array < segments.size(); ++array) {
    const auto [dtype, rows, all_columns] = segments[array].rows;
    for (size_t first = 0; first < all_columns; first += step) {
      const size_t columns = std::min(step, all_columns - first);
      for (size_t row = 0; row < count; ++row) {
        // The back end makes the copy, because the row may be spilled, or on a device.
        const std::byte* const start = rows[row] + first * SizeOf(dtype);
        FEDAGG_TRY(backend.Combine({dtype, {&start, 1}, columns}, std::array{1.0}, 1, spare));
        cpu::Convert(dtype, spare, columns, DType::kF64, wide_row(row));
      }
      FEDAGG_TRY(backend.OrderedMean({{DType::kF64, wide_rows, columns}, mixing}, window, spare));
      FEDAGG_TRY(visit(array, first, memory.as<double>().subspan(count * step, columns)));
    }
  }
  return {};
}

}  // namespace fedagg
