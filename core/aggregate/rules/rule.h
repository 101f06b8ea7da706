#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/aggregate/stage.h"
#include "core/aggregate/updates.h"

namespace fedagg {

// What differential privacy needs of a rule. `cohort` is as in NoiseSpec.
struct BoundedRule {
  // How far the aggregate moves at most, if one update moves by a distance of 1.
  std::function<double(size_t cohort)> sensitivity;
  // Gives the step from the reference to the aggregate, without rounding it.
  std::function<Status(const Updates&, size_t cohort, const UnroundedVisitor&)> visit_step;
};

// The stage that makes one aggregate from the updates of a round. A rule makes its decisions on the
// host. `Updates` passes the work that grows with the model to a back end.
struct Rule {
  std::string description;  // For messages, with the parameters: "krum with f=1".
  size_t min_updates = 1;
  size_t max_updates = kNoLimit;

  // Writes the aggregate. The number of updates is within the two limits above.
  std::function<Result<RuleScores>(const Updates&)> apply;

  // Set only for the weighted mean, which can take updates one at a time. It is the largest weight
  // that one update may have. A rule without it counts as robust.
  std::optional<double> mean_weight_cap;
  bool uses_last_step = false;  // Whether `apply` calls Updates::last_step.
  bool uses_reference = false;  // Whether `apply` calls Updates::reference.
  // False for a robust rule that limits each update separately, and so needs no honest majority.
  bool needs_majority = true;
  bool is_coordinate_wise = false;  // Whether the aggregate of a tensor depends on no other tensor.
  bool is_median = false;           // Whether weights get the same median as buffers and integers.
  std::optional<std::string> needed_client;  // A round fails without this client's update.
  std::optional<BoundedRule> bounded;        // Set only if the rule's sensitivity is known.
};

// Reads a rule's options from the context, and makes the rule. See built_in.h.
using RuleFactory = Result<Rule>(StageContext& context);

// Writes the unweighted mean of the updates in `kept`, and reports them as kept.
inline Result<RuleScores> KeepOnly(const Updates& updates, std::vector<size_t> kept) {
  FEDAGG_TRY(updates.WriteMean(kept));
  return RuleScores{std::move(kept)};
}

}  // namespace fedagg
