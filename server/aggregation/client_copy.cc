#include "server/aggregation/client_copy.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/compress/patch.h"
#include "core/math/random.h"
#include "core/tensor/values.h"

namespace fedagg {
namespace {

TensorSpec StateSpec(const PatchFormat& format, size_t tensor) {
  return {fmt::format("{}_copy.{}", NameOf(format.codec), tensor),
          {ComponentAt(*format.schema, tensor), {format.ValuesIn(tensor)}}};
}

}  // namespace

Status ClientCopy::Advance(uint64_t round, const SealedModel& exact, PatchFormat format) {
  round_ = round;
  const bool continues = patches_ != nullptr && format.has(Coding::kStep) &&
                         patches_->format.schema == format.schema &&
                         patches_->format.codings == format.codings;
  std::vector<PatchSet::Patch> steps;
  // If the step overflows, the copy starts again from the exact model.
  if (!continues || !TakeStep(*exact, format, steps).ok()) values_ = exact;
  return Offer(std::move(format), std::move(steps));
}

// Fills `steps` with as many of the latest steps as are together smaller than their alternative.
Status ClientCopy::TakeStep(const Model& exact, const PatchFormat& format,
                            std::vector<PatchSet::Patch>& steps) {
  Model step =
      FEDAGG_TRY(EncodePatch(format, *values_, TensorViews::Of(exact), Rounding::kNearest));
  Model moved = FEDAGG_TRY(ApplyPatch(format, *values_, step));
  for (size_t i = 0; i < format.codings.size(); ++i) {
    if (format.codings[i] != Coding::kStep) continue;
    FEDAGG_TRY(CheckValues(ComponentAt(*format.schema, i), moved.tensor(i)));
  }
  const PatchSet::Patch newest = FEDAGG_TRY(KeepPatch(std::move(step), patches_->checksums.all));
  values_ = FEDAGG_TRY(keep_(std::make_shared<const Model>(std::move(moved))));

  std::ranges::copy_if(patches_->patches, std::back_inserter(steps),
                       [](const PatchSet::Patch& patch) { return patch.base.has_value(); });
  steps.push_back(newest);
  const size_t alternative = format.WithoutSteps().size();
  while (steps.size() * format.size() >= alternative) steps.erase(steps.begin());
  return {};
}

Status ClientCopy::Offer(PatchFormat format, std::vector<PatchSet::Patch> steps) {
  PatchSet set{std::move(format), {}, std::move(steps)};
  set.checksums = ModelChecksums::Of(*values_, set.format);
  if (set.format.has(Coding::kFrozen)) {
    Model rest = FEDAGG_TRY(EncodePatch(set.format.WithoutSteps(), *values_,
                                        TensorViews::Of(*values_), Rounding::kNearest));
    set.patches.push_back(FEDAGG_TRY(KeepPatch(std::move(rest), std::nullopt)));
  }
  patches_ = std::make_shared<const PatchSet>(std::move(set));
  return {};
}

Result<PatchSet::Patch> ClientCopy::KeepPatch(Model bytes, std::optional<uint64_t> base) const {
  const ModelVersion version{round_, Checksum(bytes.tensor(0), 0)};
  return PatchSet::Patch{FEDAGG_TRY(keep_(std::make_shared<const Model>(std::move(bytes)))), base,
                         version};
}

Status ClientCopy::Resume(uint64_t round, const SealedModel& exact, PatchFormat format,
                          const TensorViews& stored) {
  round_ = round;
  values_ = exact;
  if (stored.schema == nullptr || !format.has(Coding::kStep)) return Offer(std::move(format), {});

  Model copy = FEDAGG_TRY(exact->Copy());
  const auto tensors = stored.schema->tensors();
  auto source = tensors.begin();
  for (size_t i = 0; i < format.codings.size(); ++i) {
    if (format.codings[i] != Coding::kStep) continue;
    source = std::ranges::find(source, tensors.end(), StateSpec(format, i));
    if (source == tensors.end()) return Offer(std::move(format), {});
    std::ranges::copy(stored.values[source - tensors.begin()], copy.tensor(i).begin());
  }
  values_ = FEDAGG_TRY(keep_(std::make_shared<const Model>(std::move(copy))));
  return Offer(std::move(format), {});
}

void ClientCopy::AddToState(std::vector<TensorSpec>& specs, std::vector<Bytes>& values) const {
  const PatchFormat& format = patches_->format;
  for (size_t i = 0; i < format.codings.size(); ++i) {
    if (format.codings[i] != Coding::kStep) continue;
    specs.push_back(StateSpec(format, i));
    values.push_back(values_->tensor(i));
  }
}

// The digest covers the codec too. A client that has answered for a model repeats that answer after
// the server restarts, which it must not do if the codec has changed.
GlobalModel ClientCopy::ForClients(uint64_t exact_digest) const {
  const Codec codec = patches_->format.codec;
  if (codec == Codec::kNone) return {values_, {round_, exact_digest}, patches_};
  const uint64_t digest = Random(patches_->checksums.all).Fork(NameOf(codec)).Next();
  return {values_, {round_, digest}, patches_};
}

}  // namespace fedagg
