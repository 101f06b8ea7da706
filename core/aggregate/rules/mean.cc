#include "core/aggregate/rules/built_in.h"

namespace fedagg {

Result<Rule> MakeFedAvg(StageContext& context) {
  const auto given = FEDAGG_TRY(context.options.Number("max_weight", kPositive));
  const double cap = given.value_or(std::numeric_limits<double>::max());
  return Rule{.description = given ? fmt::format("fedavg with max_weight={}", cap) : "fedavg",
              .apply = [](const Updates& updates) -> Result<RuleScores> {
                FEDAGG_TRY(updates.WriteWeightedMean(updates.weights()));
                return RuleScores{};
              },
              .mean_weight_cap = cap,
              .is_coordinate_wise = true,
              .bounded = BoundedRule{
                  [](size_t cohort) { return 1 / static_cast<double>(cohort); },
                  [](const Updates& updates, size_t cohort, const UnroundedVisitor& visit) {
                    return updates.VisitSumOfSteps(static_cast<double>(cohort), visit);
                  }}};
}

}  // namespace fedagg
