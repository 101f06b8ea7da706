#include "core/update/convert.h"

#include <cmath>

#include "core/tensor/values.h"
#include "core/update/convert_kernel.h"

namespace fedagg {
namespace {

// This is small enough that the result is still in the cache when it is checked.
constexpr size_t kValuesPerStep = 8192;

// The kernel does not distinguish between an infinity, a NaN and an overflow. This restores the
// infinities, and reports the first overflow.
Status ResolveNotFinite(DType from, Bytes values, DType to, std::span<std::byte> out,
                        size_t first) {
  for (size_t i = 0; i < values.size() / SizeOf(from); ++i) {
    if (std::isfinite(LoadNumber(to, out, i))) continue;
    const double value = LoadNumber(from, values, i);
    if (std::isinf(value)) StoreInfinity(to, value < 0, out, i);
    if (std::isfinite(value)) {
      return Fail("element {} is {:g}, which is too large for {}", first + i, value, NameOf(to));
    }
  }
  return {};
}

}  // namespace

Status ConvertFloats(DType from, Bytes values, DType to, std::span<std::byte> out, size_t first) {
  const size_t count = values.size() / SizeOf(from);
  FEDAGG_CHECK(out.size() == count * SizeOf(to));
  for (size_t done = 0; done < count; done += kValuesPerStep) {
    const size_t step = std::min(kValuesPerStep, count - done);
    const Bytes source = values.subspan(done * SizeOf(from), step * SizeOf(from));
    const std::span<std::byte> target = out.subspan(done * SizeOf(to), step * SizeOf(to));
    cpu::Convert(from, source.data(), step, to, target.data());
    if (!CheckValues(to, target).ok())
      FEDAGG_TRY(ResolveNotFinite(from, source, to, target, first + done));
  }
  return {};
}

}  // namespace fedagg
