#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "core/tensor/schema.h"

// Converts the values that both extension modules take from Python.
namespace fedagg::python {

using Layout = std::vector<std::tuple<std::string, std::string, Shape>>;  // Name, dtype and shape.

// Returns the result's value, or throws. nanobind turns invalid_argument into ValueError.
template <typename Exception = std::invalid_argument, typename T>
T ValueOf(Result<T> result) {
  if (!result.ok()) throw Exception(result.error().message);
  return *std::move(result);
}

inline Result<DType> ToDType(const std::string& name) {
  const auto* info = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (info != kDTypes.end()) return info->dtype;
  return Fail("{} is not supported: use floats, complex numbers, integers or bool", name);
}

inline Layout ToLayout(const Schema& schema) {
  Layout layout;
  for (const auto& [name, type] : schema.tensors()) {
    layout.emplace_back(name, NameOf(type.dtype), type.shape);
  }
  return layout;
}

inline Result<std::shared_ptr<const Schema>> ToSchema(const Layout& layout) {
  std::vector<TensorSpec> tensors;
  for (const auto& [name, dtype, shape] : layout) {
    tensors.push_back({name, {FEDAGG_TRY(ToDType(dtype).In("tensor " + name)), shape}});
  }
  return Schema::Make(std::move(tensors));
}

}  // namespace fedagg::python
