// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/update/copy_kernel.h"

#include <algorithm>
#include <cstdint>

#include "core/tensor/values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/update/copy_kernel.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

// Copies floats as their bits. A float is not finite if adding one to its exponent carries into the
// sign bit.
template <typename Bits, int kFractionBits>
bool CopyFiniteFloats(Bytes values, std::byte* out) {
  constexpr size_t kPrefetchBytes = 2048;
  constexpr Bits kSign = Bits{1} << (sizeof(Bits) * 8 - 1);
  constexpr Bits kOne = Bits{1} << kFractionBits;
  const hn::ScalableTag<Bits> d;
  auto carries = hn::Zero(d);
  for (size_t done = 0; done < values.size(); done += sizeof(carries)) {
    const auto bits = hn::LoadU(d, reinterpret_cast<const Bits*>(&values[done]));
    carries = hn::Or(carries, hn::Add(hn::And(bits, hn::Set(d, kSign - kOne)), hn::Set(d, kOne)));
    PrefetchToL2(Address(out) + done + kPrefetchBytes);
    hn::StoreU(bits, d, reinterpret_cast<Bits*>(out + done));
  }
  return hn::AllFalse(d, hn::TestBit(carries, hn::Set(d, kSign)));
}

bool CopyAndCheckValues(DType dtype, Bytes values, std::byte* out) {
  constexpr size_t kMaxVectorBytes = 64;
  const Bytes vectors =
      values.first(IsFloat(dtype) ? values.size() - values.size() % kMaxVectorBytes : 0);
  const bool are_finite = dtype == DType::kF16    ? CopyFiniteFloats<uint16_t, 10>(vectors, out)
                          : dtype == DType::kBF16 ? CopyFiniteFloats<uint16_t, 7>(vectors, out)
                          : dtype == DType::kF32  ? CopyFiniteFloats<uint32_t, 23>(vectors, out)
                                                  : CopyFiniteFloats<uint64_t, 52>(vectors, out);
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
