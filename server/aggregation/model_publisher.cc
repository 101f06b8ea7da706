#include "server/aggregation/model_publisher.h"

#include <utility>

namespace fedagg {

ModelPublisher::ModelPublisher(const AggregationSetup& setup, size_t version_bytes)
    : versions_(version_bytes, setup.spill_folder) {
  const ClientCopy::Keep keep = std::bind_front(&VersionStore::KeepAddressable, &versions_);
  for (const Codec codec : setup.codecs) copies_.try_emplace(codec, keep);
  // Then even the exact model has a patch, which leaves out the frozen tensors.
  if (!setup.frozen.empty()) copies_.try_emplace(Codec::kNone, keep);
}

Status ModelPublisher::Prepare(const Source& source, const TensorViews* resumed) {
  base_ = FEDAGG_TRY(versions_.Keep(source.without_frozen));
  if (source.whole == source.without_frozen) {
    exact_ = base_->is_addressable() ? base_ : source.whole;
  } else {
    exact_ = FEDAGG_TRY(versions_.KeepAddressable(source.whole));
  }
  for (auto& [codec, copy] : copies_) {
    const PatchFormat format =
        PatchFormat::For(*source.whole, codec, source.buffers, source.frozen);
    FEDAGG_TRY(resumed != nullptr ? copy.Resume(source.round, exact_, format, *resumed)
                                  : copy.Advance(source.round, exact_, format));
  }
  return {};
}

void ModelPublisher::AddToState(std::vector<TensorSpec>& specs, std::vector<Bytes>& values) const {
  for (const auto& [codec, copy] : copies_) copy.AddToState(specs, values);
}

PublishedModel ModelPublisher::Publish(const ModelVersion& version) {
  PublishedModel published{.exact = {std::exchange(exact_, nullptr), version},
                           .base = std::exchange(base_, nullptr)};
  for (const auto& [codec, copy] : copies_) {
    (codec == Codec::kNone ? published.exact : published.copies[codec]) =
        copy.ForClients(version.digest);
  }
  return published;
}

}  // namespace fedagg
