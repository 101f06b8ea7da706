#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "core/base/scalar.h"
#include "core/tensor/model.h"
#include "python/values.h"

// Converts the models, configs and metrics that clients and hooks exchange with Python. Everything
// in this file requires the GIL.
namespace fedagg::python {

namespace nb = nanobind;

using Value = std::variant<bool, int64_t, uint64_t, double, nb::bytes, std::string, Numbers>;
using Values = std::map<std::string, Value>;
using RawArray = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Tensors = std::tuple<Layout, std::vector<RawArray>>;

// A client's answers to a fit and to an evaluation. Each has num_examples and the metrics.
using FitAnswer = std::tuple<Tensors, int64_t, Values>;
using EvaluationAnswer = std::tuple<std::optional<double>, int64_t, Values>;

Scalar FromPython(const Value& value);
ScalarMap FromPython(const Values& values);
Values ToPython(const ScalarMap& scalars);

// Tensors that are still in Python's memory. They may be read without the GIL.
struct BorrowedTensors {
  static Result<BorrowedTensors> Of(const Tensors& tensors);

  std::shared_ptr<const Schema> schema;
  std::vector<Bytes> values;
};

Result<Model> FromPython(const Tensors& tensors);

// Returns the tensors, and whether they have an order. The arrays share ownership of the model.
nb::tuple ToPython(Model model);

template <typename T>
Result<T> CastAnswer(nb::handle answer) {
  if (T value; nb::try_cast(answer, value)) return value;
  return Fail("its answer has a name or a value that cannot be sent");
}

}  // namespace fedagg::python
