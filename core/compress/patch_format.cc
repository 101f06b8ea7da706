#include "core/compress/patch_format.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/tensor/values.h"

namespace fedagg {
namespace {

// A smaller tensor, such as a bias, would save little, and is often the most sensitive to errors.
constexpr size_t kMinValuesOfStep = 256;

}  // namespace

PatchFormat PatchFormat::For(const Model& model, Codec codec, const std::vector<bool>& buffers,
                             const std::vector<bool>& frozen) {
  PatchFormat format{model.shared_schema(), codec};
  const auto suits_codec = [&](size_t tensor) {
    const DType dtype = ComponentAt(*format.schema, tensor);
    const size_t values = format.ValuesIn(tensor);
    return codec != Codec::kNone && IsFloat(dtype) && values >= kMinValuesOfStep &&
           BlockSizeOf(codec).BytesFor(values) < model.tensor(tensor).size() &&
           CheckValues(dtype, model.tensor(tensor)).ok();
  };
  for (size_t i = 0; i < format.schema->tensors().size(); ++i) {
    format.codings.push_back(frozen[i]                       ? Coding::kFrozen
                             : !buffers[i] && suits_codec(i) ? Coding::kStep
                                                             : Coding::kWhole);
  }
  return format;
}

Status PatchFormat::Check() const {
  if (codings.size() != schema->tensors().size()) {
    return Fail("there are {} codings for {} tensors", codings.size(), schema->tensors().size());
  }
  for (size_t i = 0; i < codings.size(); ++i) {
    if (codings[i] != Coding::kStep) continue;
    if (codec == Codec::kNone || !IsFloat(ComponentAt(*schema, i))) {
      return Fail("{} cannot be a step", schema->Label(i));
    }
  }
  return {};
}

PatchFormat PatchFormat::WithoutSteps() const {
  PatchFormat whole{schema, Codec::kNone, codings};
  std::ranges::replace(whole.codings, Coding::kStep, Coding::kWhole);
  return whole;
}

bool PatchFormat::has(Coding coding) const {
  return std::ranges::find(codings, coding) != codings.end();
}

size_t PatchFormat::ValuesIn(size_t tensor) const {
  return schema->extent(tensor).size / SizeOf(ComponentAt(*schema, tensor));
}

size_t PatchFormat::BytesOf(size_t tensor) const {
  if (codings[tensor] == Coding::kStep) return BlockSizeOf(codec).BytesFor(ValuesIn(tensor));
  return codings[tensor] == Coding::kWhole ? schema->extent(tensor).size : 0;
}

size_t PatchFormat::size() const {
  size_t bytes = 0;
  for (size_t i = 0; i < codings.size(); ++i) bytes += BytesOf(i);
  return bytes;
}

Result<std::shared_ptr<const Schema>> PatchSchema(uint64_t size) {
  return Schema::Make({{"patch", {DType::kU8, {size}}}});
}

ModelChecksums ModelChecksums::Of(const Model& model, const PatchFormat& format) {
  const auto checksum_of = [&](bool frozen, uint64_t sum) {
    for (size_t i = 0; i < format.codings.size(); ++i) {
      if ((format.codings[i] == Coding::kFrozen) == frozen) sum = Checksum(model.tensor(i), sum);
    }
    return sum;
  };
  const uint64_t frozen = checksum_of(true, 0);
  return {frozen, checksum_of(false, frozen)};
}

}  // namespace fedagg
