#include "proto/native/compression.h"

#include "proto/native/codec.h"

// The enumerations of the protocol have the same numbers as Codec and Coding.
namespace fedagg::native {

void ToProto(const PatchSet& patches, v1::Compression& out) {
  out.set_codec(static_cast<v1::Compression::Codec>(patches.format.codec));
  for (const Coding coding : patches.format.codings) {
    out.add_codings(static_cast<v1::Compression::Coding>(coding));
  }
  out.set_checksum(patches.checksums.all);
  out.set_frozen_checksum(patches.checksums.frozen);
  for (const PatchSet::Patch& patch : patches.patches) {
    v1::Compression::Patch& described = *out.add_patches();
    described.set_size(patch.bytes->tensor(0).size());
    described.set_has_steps(patch.base.has_value());
    described.set_base_checksum(patch.base.value_or(0));
  }
}

Result<PatchFormat> FromProto(const v1::Compression& compression,
                              std::shared_ptr<const Schema> schema) {
  if (!v1::Compression::Codec_IsValid(compression.codec())) return Fail("its codec is unknown");
  PatchFormat format{std::move(schema), static_cast<Codec>(compression.codec())};
  for (const int coding : compression.codings()) {
    if (!v1::Compression::Coding_IsValid(coding)) return Fail("a tensor's coding is unknown");
    format.codings.push_back(static_cast<Coding>(coding));
  }
  FEDAGG_TRY(format.Check());
  for (const v1::Compression::Patch& patch : compression.patches()) {
    const size_t size = patch.has_steps() ? format.size() : format.WithoutSteps().size();
    if (patch.size() != size || size == 0) {
      return Fail("a patch has {} bytes, but its format has {}", patch.size(), size);
    }
  }
  return format;
}

Result<std::shared_ptr<const Schema>> SchemaOfFetch(const v1::Fetch& fetch,
                                                    const v1::GlobalModel& model) {
  if (fetch.patch() == 0) return FromProto(model.tensors());
  const auto& patches = model.compression().patches();
  if (std::cmp_greater(fetch.patch(), patches.size())) return Fail("there is no such patch");
  return PatchSchema(patches[static_cast<int>(fetch.patch() - 1)].size());
}

}  // namespace fedagg::native
