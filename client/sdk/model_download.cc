#include "client/sdk/model_download.h"

#include <algorithm>
#include <utility>

#include "core/log/log.h"
#include "proto/native/compression.h"

namespace fedagg::sdk {

Status ModelDownload::Want(const v1::GlobalModel& model, std::shared_ptr<const Schema> schema) {
  Wanted wanted{{model.round(), model.digest()}, std::move(schema), {}, model.compression()};
  if (model.has_compression()) {
    wanted.format = FEDAGG_TRY(native::FromProto(model.compression(), wanted.schema));
  }
  // A server that has restarted offers the same model with other patches.
  const bool is_on_patch = part_ && part_->patch > 0;
  const bool continues =
      is_for(wanted.version) && (!is_on_patch || wanted.compression.SerializeAsString() ==
                                                     wanted_->compression.SerializeAsString());
  wanted_ = std::move(wanted);
  if (continues) return {};

  part_.reset();
  const bool has_base = wanted_->format && checksums_ &&
                        std::ranges::equal(model_->schema().tensors(), wanted_->schema->tensors());
  if (has_base && checksums_->all == wanted_->compression.checksum()) return {};
  const uint32_t patch = has_base ? FindFirstPatch() : 0;
  Status begun = patch > 0 ? BeginPatch(patch) : BeginWholeModel();
  if (begun.ok() && part_->receiver.done()) begun = EndPart();  // An empty model has no chunk.
  if (!begun.ok()) Release();
  return begun;
}

// Returns 0 if no patch applies to the model that the client has.
uint32_t ModelDownload::FindFirstPatch() const {
  const auto& patches = wanted_->compression.patches();
  const auto found = std::ranges::find_if(patches, [&](const v1::Compression::Patch& patch) {
    return patch.has_steps() ? patch.base_checksum() == checksums_->all
                             : wanted_->compression.frozen_checksum() == checksums_->frozen;
  });
  return found == patches.end() ? 0 : static_cast<uint32_t>(found - patches.begin() + 1);
}

Status ModelDownload::BeginWholeModel() {
  model_.reset();  // Free the old model first, so that two are never in memory.
  checksums_.reset();
  const auto result = std::make_shared<Model>(FEDAGG_TRY(Model::Allocate(wanted_->schema)));
  part_.emplace(0, result, native::Receiver(result));
  return {};
}

// The result is a new model, because the user's code may still be reading the base.
Status ModelDownload::BeginPatch(uint32_t patch) {
  const bool has_steps = wanted_->compression.patches(static_cast<int>(patch - 1)).has_steps();
  const PatchFormat format = has_steps ? *wanted_->format : wanted_->format->WithoutSteps();
  const auto result = std::make_shared<Model>(FEDAGG_TRY(Model::Allocate(wanted_->schema)));
  auto decode = [decoder = DecoderInto(*result, format, *model_)](
                    size_t /*tensor*/, size_t /*offset*/, Rope bytes) mutable {
    decoder.Take(bytes);
  };
  part_.emplace(patch, result,
                native::Receiver(FEDAGG_TRY(PatchSchema(format.size())), std::move(decode)));
  return {};
}

Status ModelDownload::EndPart() {
  const uint32_t patch = part_->patch;
  model_ = std::exchange(part_, std::nullopt)->result;
  checksums_.reset();
  if (!wanted_->format) return {};

  const v1::Compression& compression = wanted_->compression;
  checksums_ = ModelChecksums::Of(*model_, *wanted_->format);
  if (checksums_->all == compression.checksum()) return {};
  if (patch == 0) return Fail("the model does not match its checksum");
  if (const uint32_t next = patch + 1; std::cmp_less_equal(next, compression.patches_size())) {
    const v1::Compression::Patch& following = compression.patches(static_cast<int>(patch));
    if (following.has_steps() && following.base_checksum() == checksums_->all) {
      return BeginPatch(next);
    }
  }
  LogWarning("a patch did not give the server's model, so the whole model is fetched");
  return BeginWholeModel();
}

Result<bool> ModelDownload::Take(const v1::Chunk& chunk, Rope data) {
  if (!part_) return Fail("a chunk came unasked");
  FEDAGG_TRY(part_->receiver.Take(chunk, data));
  if (!part_->receiver.done()) return false;
  const Status ended = EndPart();
  if (ended.ok()) return true;
  Release();
  return ended.error();
}

v1::Fetch ModelDownload::NextFetch() const {
  v1::Fetch fetch;
  if (part_) {
    fetch.set_patch(part_->patch);
    fetch.set_offset(part_->receiver.received());
  } else if (wanted_) {
    fetch.set_offset(native::WireSize(*wanted_->schema));
  }
  return fetch;
}

}  // namespace fedagg::sdk
