#pragma once

#include "server/coordinator/plan.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// Keeps a run's Disclosures, and has each new one stored. Without differential privacy, its methods
// about epsilon do nothing.
class PrivacyAccount {
 public:
  // `plan` and `step` must outlive this object.
  PrivacyAccount(const RunPlan& plan, StepContext& step);

  // Nothing without differential privacy.
  std::optional<PrivacyRecord> Describe() const;
  bool is_exhausted() const { return is_exhausted_; }

  // Charges the model that the attempt is about to make. The charge stays even if that fails.
  void Charge(const RoundRecord& record);

  // Empty if no attempt at this round has unmasked anything.
  Unmasking UnmaskingOf(uint64_t round) const;

  // Replaces the record of its round.
  void Record(Unmasking unmasking);

 private:
  void UpdateEpsilon();

  const RunPlan& plan_;
  StepContext& step_;
  Disclosures disclosures_;
  double epsilon_ = 0;
  bool is_exhausted_ = false;
  bool warned_of_divisor_ = false;
};

}  // namespace fedagg
