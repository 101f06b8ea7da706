#pragma once

#include <optional>

#include "core/aggregate/privacy/noised_model.h"
#include "core/aggregate/stage.h"

namespace fedagg {

// The clipping and the noise of a pipeline with differential privacy.
struct NoiseSpec {
  double clip;  // If `is_adaptive`, the clip of the first round.
  bool is_adaptive;
  double noise_multiplier;
  // The mean divides by this number, however many updates there are. Another rule always gets this
  // many updates: a missing one is a step of zero.
  size_t cohort;
};

// Fails if adaptive clipping would take all of the budget for its count.
Status CheckNoiseSpec(const NoiseSpec& spec);

// What the rule has made of a round's clipped updates.
struct ClippedAggregate {
  StepSource step;
  size_t updates;
  size_t unclipped;  // How many of the updates were no longer than the clip.
};

// Adds the noise to each round's step. With adaptive clipping, it also moves the clip towards the
// median length of the steps (Andrew and others, 2021).
class PrivacyStage final : public StatefulStage {
 public:
  // `sensitivity` is how far the rule's step moves at most, if one update moves by 1.
  PrivacyStage(const NoiseSpec& spec, double sensitivity)
      : spec_(spec), sensitivity_(sensitivity), clip_(spec.clip), next_clip_(spec.clip) {}

  size_t cohort() const { return spec_.cohort; }
  double clip() const { return clip_; }  // Of the coming round.

  // How often Release has been called. Each call costs privacy, even if its round fails.
  uint64_t releases() const { return releases_; }

  // Writes the next model to the outputs of the blocks, with fresh noise. See WriteNoisedModel.
  Status Release(Backend& backend, std::span<const Block> blocks,
                 const ClippedAggregate& aggregate);

  Status Allocate(std::span<const ArrayType>, uint64_t) override { return {}; }
  void Commit() override { clip_ = next_clip_; }
  std::vector<StateTensor> State() override;
  Status ResetState() override;

 private:
  double AdaptedClip(const ClippedAggregate& aggregate) const;

  NoiseSpec spec_;
  double sensitivity_;
  double clip_;
  double next_clip_;
  uint64_t releases_ = 0;
};

}  // namespace fedagg
