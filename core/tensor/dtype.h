#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace fedagg {

// clang-format off
enum class DType {
  kF16, kBF16, kF32, kF64,
  kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kBool,
  kC64, kC128,
  kF8E4M3, kF8E5M2, kF8E4M3Fnuz, kF8E5M2Fnuz, kF8E8M0, kF6E2M3, kF6E3M2, kF4,
  kVoid8,
};
// clang-format on

struct DTypeInfo {
  DType dtype;
  size_t bits;
  std::string_view name;  // The name in messages.
  std::string_view npy;   // NumPy's `descr`, without the byte order.
  std::string_view safetensors;
};

// NumPy has no bfloat16 and no 8-bit floats, so ml_dtypes saves them as V2 and V1. V1 does not say
// which 8-bit float it is. So fedagg reads V1 as void8, and never labels it as a particular float.
inline constexpr std::array<DTypeInfo, 24> kDTypes = {{
    {DType::kF16, 16, "float16", "f2", "F16"},
    {DType::kBF16, 16, "bfloat16", "V2", "BF16"},
    {DType::kF32, 32, "float32", "f4", "F32"},
    {DType::kF64, 64, "float64", "f8", "F64"},
    {DType::kI8, 8, "int8", "i1", "I8"},
    {DType::kI16, 16, "int16", "i2", "I16"},
    {DType::kI32, 32, "int32", "i4", "I32"},
    {DType::kI64, 64, "int64", "i8", "I64"},
    {DType::kU8, 8, "uint8", "u1", "U8"},
    {DType::kU16, 16, "uint16", "u2", "U16"},
    {DType::kU32, 32, "uint32", "u4", "U32"},
    {DType::kU64, 64, "uint64", "u8", "U64"},
    {DType::kBool, 8, "bool", "b1", "BOOL"},
    {DType::kC64, 64, "complex64", "c8", "C64"},
    {DType::kC128, 128, "complex128", "c16", "C128"},  // Files hold it as F64; see safetensors.h.
    {DType::kF8E4M3, 8, "float8_e4m3fn", "V1", "F8_E4M3"},
    {DType::kF8E5M2, 8, "float8_e5m2", "V1", "F8_E5M2"},
    {DType::kF8E4M3Fnuz, 8, "float8_e4m3fnuz", "V1", "F8_E4M3FNUZ"},
    {DType::kF8E5M2Fnuz, 8, "float8_e5m2fnuz", "V1", "F8_E5M2FNUZ"},
    {DType::kF8E8M0, 8, "float8_e8m0fnu", "V1", "F8_E8M0"},
    {DType::kF6E2M3, 6, "float6_e2m3", "V1", "F6_E2M3"},
    {DType::kF6E3M2, 6, "float6_e3m2", "V1", "F6_E3M2"},
    {DType::kF4, 4, "float4", "V1", "F4"},
    {DType::kVoid8, 8, "void8", "V1", "V8"},  // Files hold it as U8; see safetensors.h.
}};

constexpr const DTypeInfo& Info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr std::string_view NameOf(DType dtype) { return Info(dtype).name; }

// Returns the size of one element in bytes. A dtype of fewer than 8 bits is stored packed, but
// counts as 1 here.
constexpr size_t SizeOf(DType dtype) { return (Info(dtype).bits + 7) / 8; }

// Whether the dtype is one of the four floats that kernels compute with.
constexpr bool IsFloat(DType dtype) { return dtype <= DType::kF64; }

// Bool counts as an integer.
constexpr bool IsInteger(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kBool; }
constexpr bool IsComplex(DType dtype) { return dtype == DType::kC64 || dtype == DType::kC128; }

// Floats of 8 bits or fewer are never aggregated. Such tensors pass through a round unchanged.
constexpr bool IsOpaque(DType dtype) { return dtype >= DType::kF8E4M3; }

// Returns the dtype that arithmetic works on. A complex number is treated as a pair of floats.
constexpr DType ComponentOf(DType dtype) {
  return dtype == DType::kC64 ? DType::kF32 : dtype == DType::kC128 ? DType::kF64 : dtype;
}

// Returns the dtype in which values of a float dtype are compared, subtracted, and stored between
// steps.
constexpr DType RealOf(DType dtype) { return dtype == DType::kF64 ? dtype : DType::kF32; }

}  // namespace fedagg
