#pragma once

#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "core/math/random.h"
#include "core/tensor/model.h"

// Represents values of any dtype as doubles. The conversions are plain scalar code, and share
// nothing with any back end.
namespace fedagg {

using Values = std::vector<double>;
using Matrix = std::vector<Values>;  // A row per client.

// Rounds to the nearest value of a float dtype. Ties round to even.
double RoundTo(DType dtype, double value);

// The gap between neighbouring values of a float dtype near `value`.
double Spacing(DType dtype, double value);

// These support the float dtypes, int64 and bool.
std::vector<std::byte> Encode(DType dtype, const Values& values);
Values Decode(DType dtype, Bytes bytes);

// Returns random values around `centre`. `dtype` can represent each of them exactly.
Matrix RandomMatrix(DType dtype, size_t rows, size_t columns, Random& random, double centre = 0,
                    double spread = 1);

struct TensorValues {
  TensorType type;
  Values values;
  std::string name;  // If empty, the tensor's position is its name.
};

SealedModel MakeModel(const std::vector<TensorValues>& tensors);
Values ValuesOf(const Model& model, size_t tensor);

template <typename T>
std::string RawBytes(const std::vector<T>& values) {
  return std::string(AsText(std::as_bytes(std::span(values))));
}

}  // namespace fedagg
