#pragma once

#include <memory>
#include <optional>

#include "core/compress/patch.h"
#include "core/update/upload_sink.h"

namespace fedagg {

// Turns a client's patch into an ordinary update as the bytes arrive, so that no rule knows of
// compression.
//
// The client measured its steps from its own copy of the model, which has rounding errors. They are
// added to the exact model. So those errors never enter an update, and the updates of clients with
// different codecs can be compared.
class PatchUpload {
 public:
  // `base` is the model of the sink's target. `sink` was opened with the format's schema.
  static Result<std::shared_ptr<PatchUpload>> Open(const PatchFormat& format, SealedModel base,
                                                   std::shared_ptr<UploadSink> sink);

  ~PatchUpload() { base_->Evict(); }

  // The schema of the patch itself.
  const std::shared_ptr<const Schema>& schema() const { return schema_; }

  // Call it after the sink's Begin. See PatchDecoder::Take.
  void Take(Rope bytes) { decoder_->Take(bytes); }

 private:
  PatchUpload(SealedModel base, Model view) : base_(std::move(base)), view_(std::move(view)) {}

  SealedModel base_;
  Model view_;
  std::shared_ptr<const Schema> schema_;
  std::optional<PatchDecoder> decoder_;
};

}  // namespace fedagg
