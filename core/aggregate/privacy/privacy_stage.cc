#include "core/aggregate/privacy/privacy_stage.h"

#include <algorithm>
#include <cmath>

#include "core/aggregate/privacy/gaussian_noise.h"

namespace fedagg {
namespace {

constexpr double kAdaptationRate = 0.2;

// The lengths of steps are measured partly in float32, so a clipped step may be slightly longer
// than the clip. The noise is larger by this factor to cover that.
constexpr double kRoundingMargin = 1 + 0x1p-12;

// The deviation of the noise on the number of unclipped updates.
double CountDeviation(const NoiseSpec& spec) { return static_cast<double>(spec.cohort) / 20; }

// The count and the step together cost as much as one release with the spec's multiplier. Each
// client adds a half to the count or takes a half from it.
double MultiplierOfStep(const NoiseSpec& spec) {
  if (!spec.is_adaptive) return spec.noise_multiplier;
  return 1 /
         std::sqrt(std::pow(spec.noise_multiplier, -2) - std::pow(2 * CountDeviation(spec), -2));
}

}  // namespace

Status CheckNoiseSpec(const NoiseSpec& spec) {
  if (!spec.is_adaptive || spec.noise_multiplier < 2 * CountDeviation(spec)) return {};
  return Fail(
      "adaptive clipping with a noise multiplier of {:.4g} needs more than {:.4g} clients in a "
      "round, but there are {}: give the clip as a number",
      spec.noise_multiplier, 10 * spec.noise_multiplier, spec.cohort);
}

Status PrivacyStage::Release(Backend& backend, std::span<const Block> blocks,
                             const ClippedAggregate& aggregate) {
  ++releases_;
  if (spec_.is_adaptive) next_clip_ = AdaptedClip(aggregate);
  const double deviation = MultiplierOfStep(spec_) * clip_ * sensitivity_ * kRoundingMargin;
  return WriteNoisedModel(backend, blocks, aggregate.step, deviation);
}

// The limits keep the clip a usable number, if every step is zero for thousands of rounds.
double PrivacyStage::AdaptedClip(const ClippedAggregate& aggregate) const {
  double above_half =
      static_cast<double>(aggregate.unclipped) - static_cast<double>(aggregate.updates) / 2;
  GaussianNoise(CountDeviation(spec_)).AddTo(0, {&above_half, 1});
  const double share_above_half = above_half / static_cast<double>(spec_.cohort);
  return std::clamp(clip_ * std::exp(-kAdaptationRate * share_above_half), 1e-9, 1e9);
}

std::vector<StateTensor> PrivacyStage::State() {
  if (!spec_.is_adaptive) return {};
  return {{"dp_clip", StateTensor::kOfWholeModel, DType::kF64,
           std::as_writable_bytes(std::span(&clip_, 1))}};
}

Status PrivacyStage::ResetState() {
  clip_ = spec_.clip;
  return {};
}

}  // namespace fedagg
