#include "tests/support/models.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fedagg {
namespace {

uint16_t HalfBits(double value) {
  const double size = std::abs(RoundTo(DType::kF16, value));
  int bits = std::isnan(size) ? 0x7E00 : 0x7C00;
  if (size <= 65504) {
    const double step = Spacing(DType::kF16, size);
    bits = ((std::ilogb(step) + 24) << 10) + static_cast<int>(size / step);
  }
  return static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
}

double HalfValue(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

uint16_t BFloat16Bits(double value) {
  const auto single = static_cast<float>(RoundTo(DType::kBF16, value));
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(single) >> 16);
}

double BFloat16Value(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <typename Function>
void WithStorage(DType dtype, Function function) {
  if (SizeOf(dtype) == 2) return function(uint16_t{});
  if (dtype == DType::kF32) return function(float{});
  if (dtype == DType::kF64) return function(double{});
  if (dtype == DType::kBool) return function(uint8_t{});
  FEDAGG_CHECK(dtype == DType::kI64);
  function(int64_t{});
}

}  // namespace

double Spacing(DType dtype, double value) {
  const auto [digits, least] = dtype == DType::kF16    ? std::pair(10, -14)
                               : dtype == DType::kBF16 ? std::pair(7, -126)
                               : dtype == DType::kF32  ? std::pair(23, -126)
                                                       : std::pair(52, -1022);
  return std::ldexp(1.0, std::max(std::ilogb(value), least) - digits);
}

double RoundTo(DType dtype, double value) {
  if (!std::isfinite(value)) return value;
  const double step = Spacing(dtype, value);
  return std::nearbyint(value / step) * step;
}

std::vector<std::byte> Encode(DType dtype, const Values& values) {
  std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
  WithStorage(dtype, [&]<typename T>(T stored) {
    for (size_t i = 0; i < values.size(); ++i) {
      stored = static_cast<T>(dtype == DType::kF16    ? HalfBits(values[i])
                              : dtype == DType::kBF16 ? BFloat16Bits(values[i])
                                                      : values[i]);
      std::memcpy(&bytes[i * sizeof(T)], &stored, sizeof(T));
    }
  });
  return bytes;
}

Values Decode(DType dtype, Bytes bytes) {
  Values values(bytes.size() / SizeOf(dtype));
  WithStorage(dtype, [&]<typename T>(T stored) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&stored, &bytes[i * sizeof(T)], sizeof(T));
      values[i] = dtype == DType::kF16    ? HalfValue(static_cast<uint16_t>(stored))
                  : dtype == DType::kBF16 ? BFloat16Value(static_cast<uint16_t>(stored))
                                          : static_cast<double>(stored);
    }
  });
  return values;
}

Matrix RandomMatrix(DType dtype, size_t rows, size_t columns, Random& random, double centre,
                    double spread) {
  Matrix matrix(rows, Values(columns));
  for (Values& row : matrix) {
    for (double& value : row) value = RoundTo(dtype, centre + random.Uniform(-spread, spread));
  }
  return matrix;
}

SealedModel MakeModel(const std::vector<TensorValues>& tensors) {
  std::vector<TensorSpec> specs;
  specs.reserve(tensors.size());
  for (const auto& [type, values, name] : tensors) {
    specs.push_back({name.empty() ? std::to_string(specs.size()) : name, type});
  }
  Model model = *Model::Allocate(*Schema::Make(specs));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto bytes = Encode(tensors[i].type.dtype, tensors[i].values);
    FEDAGG_CHECK(bytes.size() == model.tensor(i).size());
    std::ranges::copy(bytes, model.tensor(i).begin());
  }
  return *Seal(std::move(model));
}

Values ValuesOf(const Model& model, size_t tensor) {
  return Decode(model.schema().tensors()[tensor].type.dtype, model.tensor(tensor));
}

}  // namespace fedagg
