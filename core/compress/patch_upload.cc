#include "core/compress/patch_upload.h"

namespace fedagg {

Result<std::shared_ptr<PatchUpload>> PatchUpload::Open(const PatchFormat& format, SealedModel base,
                                                       std::shared_ptr<UploadSink> sink) {
  Model view = FEDAGG_TRY(base->View());
  std::shared_ptr<PatchUpload> upload(new PatchUpload(std::move(base), std::move(view)));
  upload->schema_ = FEDAGG_TRY(PatchSchema(format.size()));
  std::vector<Bytes> tensors;
  tensors.reserve(format.codings.size());
  for (size_t position = 0; const Coding coding : format.codings) {
    tensors.push_back(coding == Coding::kFrozen ? Bytes() : upload->view_.tensor(position++));
  }
  upload->decoder_.emplace(format, std::move(tensors),
                           std::bind_front(&UploadSink::Write, std::move(sink)));
  return upload;
}

}  // namespace fedagg
