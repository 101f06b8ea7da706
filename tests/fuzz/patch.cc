// Fuzzes the codecs. The first byte chooses the codec and the dtype, and the second how the patch
// is split. The rest is read both as a patch to decode, and as the values of a model to encode.

#include "core/compress/patch.h"

#include <algorithm>

#include "core/compress/patch_upload.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg {
namespace {

void FillFrom(Bytes input, std::span<std::byte> out) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = input[i % input.size()];
}

// Whatever the bytes are, the server accepts only a finite update. It equals the client's result.
void Decode(const PatchFormat& format, const SealedModel& base, const Model& patch, size_t piece) {
  const UploadTarget target{UpdateStore::Make(format.schema), std::make_shared<FixedValues>()};
  const auto sink = std::make_shared<UploadSink>(*UploadSink::Open(target, format.schema));
  sink->Begin(*sink->Reserve(Clock::now()));
  const auto upload = *PatchUpload::Open(format, base, sink);
  const Bytes bytes = patch.tensor(0);
  for (Rope rest({&bytes, 1}); !rest.empty();)
    upload->Take(rest.Take(std::min(piece, rest.size())));
  const Result<Update> update = std::move(*sink).Seal();

  const Model expected = *ApplyPatch(format, *base, patch);
  FEDAGG_CHECK(update.ok() == expected.CheckValues().ok());
  FEDAGG_CHECK(!update.ok() || ModelChecksums::Of(*update->model, format).all ==
                                   ModelChecksums::Of(expected, format).all);
}

void Fuzz(Codec codec, DType dtype, size_t piece, Bytes input) {
  const auto schema = *Schema::Make(
      {{"a", {dtype, {577}}}, {"b", {DType::kBool, {1}}}, {"c", {DType::kC64, {130}}}});
  Model start = *Model::Allocate(schema);
  for (const size_t i : {0, 1, 2}) std::ranges::fill(start.tensor(i), std::byte(i == 1 ? 0 : 0x3C));
  const SealedModel base = *Seal(std::move(start));
  const std::vector<bool> none(3);
  const PatchFormat format = PatchFormat::For(*base, codec, none, none);

  Model patch = *Model::Allocate(*PatchSchema(format.size()));
  FillFrom(input, patch.tensor(0));
  Decode(format, base, patch, piece);

  Model target = *base->Copy();
  for (const size_t i : {0, 2}) FillFrom(input, target.tensor(i));
  const auto encoded = EncodePatch(format, *base, TensorViews::Of(target), Rounding::kUnbiased);
  if (!encoded.ok()) return;
  FEDAGG_CHECK(target.CheckValues().ok() ||
               !ApplyPatch(format, *base, *encoded)->CheckValues().ok());
  Decode(format, base, *encoded, piece);
}

}  // namespace
}  // namespace fedagg

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  fedagg::Fuzz(static_cast<fedagg::Codec>(data[0] % 4), static_cast<fedagg::DType>(data[0] / 4 % 4),
               1 + size_t{data[1]} * 3, fedagg::InputOf(data + 2, size - 2));
  return 0;
}
