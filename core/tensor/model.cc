#include "core/tensor/model.h"

#include <algorithm>
#include <bit>

#include "core/tensor/values.h"

namespace fedagg {

static_assert(std::endian::native == std::endian::little, "models are stored little-endian");

Result<Model> Model::Allocate(std::shared_ptr<const Schema> schema) {
  Buffer buffer = FEDAGG_TRY(Buffer::Allocate(schema->byte_size()));
  return Model(std::move(schema), std::move(buffer));
}

Result<Model> Model::Spilled(std::shared_ptr<const Schema> schema,
                             const std::filesystem::path& folder) {
  Buffer buffer = FEDAGG_TRY(Buffer::InFile(folder, schema->byte_size()));
  return Model(std::move(schema), std::move(buffer));
}

Result<Model> Model::Copy() const {
  Model copy = FEDAGG_TRY(Allocate(schema_));
  const Model view = FEDAGG_TRY(View());
  std::ranges::copy(view.bytes(), copy.buffer_.bytes().begin());
  return copy;
}

Result<Model> Model::View() const { return Model(schema_, FEDAGG_TRY(View(bytes()))); }

Bytes Model::tensor(size_t index) const {
  const auto [offset, size] = schema_->extent(index);
  return buffer_.bytes().subspan(offset, size);
}

std::span<std::byte> Model::tensor(size_t index) {
  const auto [offset, size] = schema_->extent(index);
  return buffer_.bytes().subspan(offset, size);
}

Status Model::CheckValues(Infinities infinities) const {
  const auto check =
      infinities == Infinities::kAllowed ? CheckValuesAllowingInfinity : fedagg::CheckValues;
  constexpr size_t kStep = size_t{1} << 20;  // Only this much of a spilled model is in memory.
  buffer_.ExpectReading();
  for (size_t i = 0; i < schema_->tensors().size(); ++i) {
    const DType dtype = ComponentOf(schema_->tensors()[i].type.dtype);
    const Bytes whole = tensor(i);
    for (size_t done = 0; done < whole.size(); done += kStep) {
      const Bytes part = whole.subspan(done, std::min(kStep, whole.size() - done));
      Status status = check(dtype, part, done / SizeOf(dtype));
      if (!status.ok()) return std::move(status).In(schema_->Label(i));
      Evict(part);
    }
  }
  return {};
}

Result<SealedModel> Seal(std::shared_ptr<Model> model, Infinities infinities) {
  FEDAGG_TRY(model->CheckValues(infinities));
  return SealedModel(std::move(model));
}

Result<SealedModel> Seal(Model model, Infinities infinities) {
  return Seal(std::make_shared<Model>(std::move(model)), infinities);
}

}  // namespace fedagg
