#pragma once

#include <cstdint>

// The part of DLPack's binary interface, major version 1, that is needed to read an array.
namespace fedagg::python::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr const char* kTensorCapsule = "dltensor";
inline constexpr const char* kExchangeApiCapsule = "dlpack_exchange_api";

enum class DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaManaged = 13 };

enum class TypeCode : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kFloat8E4M3 = 10,
  kFloat8E4M3Fnuz = 11,
  kFloat8E5M2 = 12,
  kFloat8E5M2Fnuz = 13,
  kFloat8E8M0 = 14,
};

// This is DLTensor. The object in a kTensorCapsule starts with a DLTensor.
struct Tensor {
  void* data;
  DeviceType device_type;
  int32_t device_id;
  int32_t rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // Counted in elements. Null means C order.
  uint64_t byte_offset;
};

// Describes a Python array. It does not take ownership, and does not wait for a stream. On failure
// it returns -1 and sets a Python exception.
using DescribeFunction = int (*)(void* object, Tensor* out);

// This is DLPackExchangeAPI, which a type offers as `__dlpack_c_exchange_api__`. If the major
// version is not kMajorVersion, only the version fields may be read.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_api;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  DescribeFunction describe;  // May be null.
};

}  // namespace fedagg::python::dlpack
