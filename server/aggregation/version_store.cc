#include "server/aggregation/version_store.h"

#include <algorithm>

namespace fedagg {
namespace {

Result<SealedModel> SpilledCopy(const Model& model, const std::filesystem::path& folder) {
  constexpr size_t kBytesAtOnce = size_t{1} << 20;
  Model copy = FEDAGG_TRY(Model::Spilled(model.shared_schema(), folder));
  for (size_t done = 0; done < model.bytes().size(); done += kBytesAtOnce) {
    const size_t size = std::min(kBytesAtOnce, model.bytes().size() - done);
    const Bytes part = copy.bytes().subspan(done, size);
    Buffer view = FEDAGG_TRY(copy.View(part));
    std::ranges::copy(model.bytes().subspan(done, size), view.bytes().begin());
    copy.Evict(part);
  }
  return std::make_shared<const Model>(std::move(copy));
}

}  // namespace

Result<SealedModel> VersionStore::Keep(const SealedModel& model) {
  std::erase_if(spilled_, [](const std::weak_ptr<const Model>& version) {
    const SealedModel alive = version.lock();
    if (alive != nullptr) alive->Evict();  // Downloads have brought its pages into memory.
    return alive == nullptr;
  });
  size_t bytes = model->bytes().size();
  std::erase_if(in_memory_, [&](const std::weak_ptr<const Model>& version) {
    const SealedModel alive = version.lock();
    if (alive != nullptr) bytes += alive->bytes().size();
    return alive == nullptr;
  });
  if (bytes <= max_bytes_in_memory_ || model->bytes().empty()) {
    in_memory_.push_back(model);
    return model;
  }
  SealedModel copy = FEDAGG_TRY(SpilledCopy(*model, spill_folder_));
  spilled_.push_back(copy);
  return copy;
}

Result<SealedModel> VersionStore::KeepAddressable(const SealedModel& model) {
  const SealedModel kept = FEDAGG_TRY(Keep(model));
  return kept->is_addressable() ? kept : model;
}

}  // namespace fedagg
