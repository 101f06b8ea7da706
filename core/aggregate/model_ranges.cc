#include "core/aggregate/model_ranges.h"

#include "core/backend/registration.h"

namespace fedagg {

std::vector<ModelRange> SplitByRole(const Schema& schema, const std::vector<bool>& buffers) {
  std::vector<ModelRange> ranges;
  for (const Segment& whole : schema.segments()) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      const auto [offset, size] = schema.extent(i);
      if (ComponentOf(schema.tensors()[i].type.dtype) != whole.dtype || size == 0) continue;
      if (offset == whole.offset || ranges.back().buffer != buffers[i]) {
        ranges.push_back({{whole.dtype, offset, 0}, buffers[i]});
      }
      ranges.back().segment.columns += size / SizeOf(whole.dtype);
    }
  }
  return ranges;
}

Result<MirroredModel> MirroredModel::Make(Backend& backend, std::span<const ModelRange> ranges,
                                          std::shared_ptr<const Model> model) {
  MirroredModel mirrored;
  mirrored.model_ = std::move(model);
  if (backend.accelerator() == nullptr || !mirrored.model_->is_addressable()) return mirrored;
  RegisterIfPossible(backend, mirrored.model_->buffer());
  for (const auto& [segment, buffer] : ranges) {
    if (!IsFloat(segment.dtype)) continue;
    const Bytes row(mirrored.model_->data(segment), segment.columns * SizeOf(segment.dtype));
    auto mirror = FEDAGG_TRY(backend.accelerator()->NewMirror(segment.dtype, row));
    if (mirror != nullptr) mirrored.mirrors_.emplace_back(segment, std::move(mirror));
  }
  return mirrored;
}

Status MirroredModel::Upload() {
  for (const auto& [segment, mirror] : mirrors_) FEDAGG_TRY(mirror->Upload());
  return {};
}

Status MirroredModel::Download(Model& same_model) {
  for (const auto& [segment, mirror] : mirrors_) {
    FEDAGG_TRY(mirror->StartDownload(same_model.data(segment)));
  }
  return mirrors_.empty() ? Status() : mirrors_.front().second->WaitForCopies();
}

}  // namespace fedagg
