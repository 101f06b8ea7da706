// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/update/convert_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/update/convert_kernel.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

void ConvertRow(DType from, const std::byte* values, size_t count, DType to, std::byte* out) {
  HWY_ALIGN std::array<double, 512> tile;
  for (size_t begin = 0; begin < count; begin += tile.size()) {
    const size_t columns = std::min(tile.size(), count - begin);
    WidenRow(from, values + begin * SizeOf(from), columns, tile.data());
    NarrowRow(std::span(tile).first(columns), 1, to, out + begin * SizeOf(to));
  }
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(ConvertRow);

void Convert(DType from, const std::byte* values, size_t count, DType to, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(ConvertRow)(from, values, count, to, out);
}

}  // namespace fedagg::cpu
#endif
