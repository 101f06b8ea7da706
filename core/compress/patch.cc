#include "core/compress/patch.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/compress/step_kernels.h"
#include "core/update/convert.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

// This many values are decoded at once, so that they are still in the cache when they are written.
constexpr size_t kValuesPerDecode = 16384;

}  // namespace

Result<Model> EncodePatch(const PatchFormat& format, const Model& base, const TensorViews& target,
                          Rounding rounding) {
  const Schema& schema = *format.schema;
  std::vector<size_t> sources(format.codings.size());
  for (size_t i = 0; const size_t position : FEDAGG_TRY(MatchTensors(schema, *target.schema))) {
    sources[position] = i++;
  }
  const auto patch_schema = FEDAGG_TRY(PatchSchema(format.size()));
  Model patch = FEDAGG_TRY(Model::Allocate(patch_schema));
  std::span<std::byte> rest = patch.tensor(0);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (format.codings[i] == Coding::kFrozen) continue;
    const std::span<std::byte> part = rest.first(format.BytesOf(i));
    rest = rest.subspan(part.size());
    const Bytes values = target.values[sources[i]];
    const DType own = ComponentAt(schema, i);
    const DType sent = ComponentAt(*target.schema, sources[i]);
    const bool converts = NeedsConversion(sent, own);
    if (format.codings[i] == Coding::kStep) {
      // The seed comes from the values, so that it differs between clients but needs no state.
      const bool is_random = rounding == Rounding::kUnbiased && format.codec == Codec::kInt4;
      const auto seed = static_cast<uint32_t>(is_random ? Checksum(values, i) : 0);
      if (!cpu::EncodeStep(format.codec, rounding, seed, {own, base.tensor(i).data()},
                           {converts ? sent : own, values.data()}, format.ValuesIn(i),
                           part.data())) {
        return Fail("{}: its step is not finite", schema.Label(i));
      }
    } else if (converts) {
      FEDAGG_TRY(ConvertFloats(sent, values, own, part).In(schema.Label(i)));
    } else {
      std::ranges::copy(values, part.begin());
    }
  }
  return patch;
}

void PatchDecoder::Take(Rope bytes) {
  while (!bytes.empty()) {
    for (; taken_ == format_.BytesOf(tensor_); taken_ = 0) {
      ++tensor_;
      FEDAGG_CHECK(tensor_ < format_.codings.size());
    }
    const size_t available = std::min(bytes.size(), format_.BytesOf(tensor_) - taken_);
    if (format_.codings[tensor_] == Coding::kStep) {
      TakeBlocks(
          bytes.Take(std::min(available, BlockSizeOf(format_.codec).BytesFor(kValuesPerDecode))));
    } else {
      write_(tensor_, taken_, bytes.Take(available));
      taken_ += available;
    }
  }
}

// Decodes the blocks that `bytes` completes, and keeps the start of the next block.
void PatchDecoder::TakeBlocks(Rope bytes) {
  const BlockSize block = BlockSizeOf(format_.codec);
  const size_t first = taken_ / block.bytes * block.values;
  taken_ += bytes.size();
  blocks_.resize(blocks_.size() + bytes.size());
  bytes.CopyTo(std::span(blocks_).last(bytes.size()));
  const size_t complete = blocks_.size() / block.bytes;
  if (complete == 0) return;

  const DType dtype = ComponentAt(*format_.schema, tensor_);
  const size_t count = std::min(complete * block.values, format_.ValuesIn(tensor_) - first);
  const size_t offset = first * SizeOf(dtype);
  values_.resize(count * SizeOf(dtype));
  cpu::ApplyStep(format_.codec, {dtype, &base_[tensor_][offset]}, blocks_.data(), count,
                 values_.data());
  blocks_.erase(blocks_.begin(), blocks_.begin() + static_cast<ptrdiff_t>(complete * block.bytes));
  const Bytes decoded = values_;
  write_(tensor_, offset, Rope({&decoded, 1}));
}

PatchDecoder DecoderInto(Model& result, const PatchFormat& format, const Model& base) {
  for (size_t i = 0; i < format.codings.size(); ++i) {
    if (format.codings[i] != Coding::kFrozen) continue;
    std::ranges::copy(base.tensor(i), result.tensor(i).begin());
  }
  return {format, TensorViews::Of(base).values,
          [&result](size_t tensor, size_t offset, Rope bytes) {
            bytes.CopyTo(result.tensor(tensor).subspan(offset, bytes.size()));
          }};
}

Result<Model> ApplyPatch(const PatchFormat& format, const Model& base, const Model& patch) {
  Model result = FEDAGG_TRY(Model::Allocate(format.schema));
  const Bytes bytes = patch.tensor(0);
  DecoderInto(result, format, base).Take(Rope({&bytes, 1}));
  return result;
}

}  // namespace fedagg
