#include "python/messages.h"

#include "core/base/large_copy.h"
#include "core/base/overloaded.h"

namespace fedagg::python {

Scalar FromPython(const Value& value) {
  const Overloaded convert{
      [](const nb::bytes& bytes) -> Scalar { return Blob{{bytes.c_str(), bytes.size()}}; },
      [](const auto& held) -> Scalar { return held; }};
  return std::visit(convert, value);
}

ScalarMap FromPython(const Values& values) {
  ScalarMap scalars;
  for (const auto& [key, value] : values) scalars[key] = FromPython(value);
  return scalars;
}

Values ToPython(const ScalarMap& scalars) {
  const Overloaded convert{
      [](const Blob& blob) -> Value { return nb::bytes(blob.bytes.data(), blob.bytes.size()); },
      [](const auto& held) -> Value { return held; }};
  Values values;
  for (const auto& [key, scalar] : scalars) values[key] = std::visit(convert, scalar);
  return values;
}

Result<BorrowedTensors> BorrowedTensors::Of(const Tensors& tensors) {
  const auto& [layout, arrays] = tensors;
  BorrowedTensors borrowed{FEDAGG_TRY(ToSchema(layout))};
  for (size_t i = 0; i < layout.size(); ++i) {
    if (arrays.at(i).size() != borrowed.schema->extent(i).size) {
      return Fail("tensor {} is not of its shape's size", i);
    }
    borrowed.values.push_back(std::as_bytes(std::span(arrays[i].data(), arrays[i].size())));
  }
  return borrowed;
}

Result<Model> FromPython(const Tensors& tensors) {
  const BorrowedTensors borrowed = FEDAGG_TRY(BorrowedTensors::Of(tensors));
  Model model = FEDAGG_TRY(Model::Allocate(borrowed.schema));
  for (size_t i = 0; const Bytes& values : borrowed.values) {
    CopyPart(Rope({&values, 1}), model.tensor(i++), borrowed.schema->byte_size());
  }
  return model;
}

nb::tuple ToPython(Model model) {
  Model& shared = *new Model(std::move(model));
  const nb::capsule owner(&shared, [](void* held) noexcept { delete static_cast<Model*>(held); });
  nb::list tensors;
  for (size_t i = 0; const auto& [name, type] : shared.schema().tensors()) {
    const std::span<std::byte> bytes = shared.tensor(i++);
    tensors.append(
        nb::make_tuple(name, std::string(NameOf(type.dtype)), type.shape,
                       nb::ndarray<nb::numpy, uint8_t>(bytes.data(), {bytes.size()}, owner)));
  }
  return nb::make_tuple(tensors, shared.schema().ordered());
}

}  // namespace fedagg::python
