#include "cuda/host_copy.h"

#include <oneapi/tbb/blocked_range2d.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>

#include "core/base/buffer.h"

namespace fedagg::cuda {

void GatherOnHost(std::span<const std::byte* const> rows, size_t bytes, std::byte* to,
                  size_t pitch) {
  using Range = tbb::blocked_range2d<size_t>;
  constexpr size_t kBytesPerTask = size_t{128} << 10;
  const Range all(0, rows.size(), CeilDiv(kBytesPerTask, bytes), 0, bytes, kBytesPerTask);
  tbb::parallel_for(all, [&](const Range& range) {
    const size_t begin = range.cols().begin();
    for (size_t row = range.rows().begin(); row < range.rows().end(); ++row) {
      std::copy_n(rows[row] + begin, range.cols().size(), to + row * pitch + begin);
    }
  });
}

}  // namespace fedagg::cuda
