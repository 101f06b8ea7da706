// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/update/copy_kernel.h"

#include <algorithm>

#include "core/tensor/float_layout.h"
#include "core/tensor/values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/update/copy_kernel.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

// Copies floats as their bits, and returns whether they are all finite.
template <typename Layout>
bool CopyFiniteFloats(Bytes values, std::byte* out) {
  constexpr size_t kPrefetchBytes = 2048;
  using Bits = typename Layout::Bits;
  const hn::ScalableTag<Bits> d;
  auto carries = hn::Zero(d);
  for (size_t done = 0; done < values.size(); done += sizeof(carries)) {
    const auto bits = hn::LoadU(d, reinterpret_cast<const Bits*>(&values[done]));
    const auto magnitude = hn::And(bits, hn::Set(d, Layout::kMagnitude));
    carries = hn::Or(carries, hn::Add(magnitude, hn::Set(d, Layout::kExponentOne)));
    PrefetchToL2(Address(out) + done + kPrefetchBytes);
    hn::StoreU(bits, d, reinterpret_cast<Bits*>(out + done));
  }
  return hn::AllFalse(d, hn::TestBit(carries, hn::Set(d, Layout::kSign)));
}

bool CopyAndCheckValues(DType dtype, Bytes values, std::byte* out) {
  constexpr size_t kMaxVectorBytes = 64;
  const Bytes vectors =
      values.first(IsFloat(dtype) ? values.size() - values.size() % kMaxVectorBytes : 0);
  const bool are_finite = vectors.empty() || VisitFloatLayout(dtype, [&]<typename Layout>(Layout) {
                            return CopyFiniteFloats<Layout>(vectors, out);
                          });
  const Bytes rest = values.subspan(vectors.size());
  std::ranges::copy(rest, out + vectors.size());
  return are_finite && CheckValues(dtype, rest).ok();
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(CopyAndCheckValues);

bool CopyAndCheck(DType dtype, Bytes values, std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(CopyAndCheckValues)(dtype, values, out);
}

}  // namespace fedagg::cpu
#endif
