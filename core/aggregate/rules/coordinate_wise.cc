#include <algorithm>
#include <cmath>

#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

// Makes a rule that sorts each column and averages the same window of it. `window_for` takes the
// number of updates, and returns the window.
template <typename WindowFor>
Rule WindowRule(const std::string& description, size_t min_updates, WindowFor window_for) {
  return {.description = description,
          .min_updates = min_updates,
          .apply = [=](const Updates& updates) -> Result<RuleScores> {
            const size_t n = updates.count();
            FEDAGG_TRY(updates.WriteOrderedMean(Indices(n), window_for(n)));
            return RuleScores{};
          },
          .is_coordinate_wise = true};
}

// `trimmed_of` takes the number of updates, and returns how many to drop at each end.
//
// If one value of a column moves, the sorted values together move by the same amount, and all in
// one direction. So the sum of the window moves by no more than that.
template <typename TrimmedOf>
Rule TrimmedMeanRule(const std::string& description, size_t min_updates, TrimmedOf trimmed_of) {
  const auto window_for = [=](size_t n) { return Window::Trimmed(n, trimmed_of(n)); };
  Rule rule = WindowRule(description, min_updates, window_for);
  rule.bounded = {[=](size_t n) { return 1 / static_cast<double>(n - 2 * trimmed_of(n)); },
                  [=](const Updates& updates, size_t n, const UnroundedVisitor& visit) {
                    return updates.VisitOrderedStep(updates.vectors(), window_for(n), visit);
                  }};
  return rule;
}

// The rule requires enough updates to trim at least one. Otherwise it would silently be a plain
// mean.
Rule TrimmedByShare(double share) {
  constexpr double kSlack = 1e-9;  // In floating point, 0.29 * 100 is just under 29.
  return TrimmedMeanRule(
      fmt::format("trimmed-mean with beta={} (a share that must not round down to nothing)", share),
      static_cast<size_t>(std::ceil((1 - kSlack / 2) / share)), [=](size_t n) {
        const auto trimmed = static_cast<size_t>(share * static_cast<double>(n) + kSlack);
        return std::min(trimmed, (n - 1) / 2);
      });
}

}  // namespace

Result<Rule> MakeMedian(StageContext& context) {
  Rule rule = WindowRule(context.Describe(), context.HonestMajority(), Window::Median);
  rule.is_median = true;
  return rule;
}

Result<Rule> MakeTrimmedMean(StageContext& context) {
  constexpr Range kShare{1e-6, 0.5, "a number from 1e-6 to below 0.5"};
  if (const auto share = FEDAGG_TRY(context.options.Number("beta", kShare))) {
    if (!context.byzantine || context.byzantine_used) return TrimmedByShare(*share);
    return Fail("trimmed-mean takes {} or beta, not both", context.byzantine_spelling);
  }
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  if (f == 0) {
    context.warnings.emplace_back("trimmed-mean with f=0 trims nothing: it is a plain mean");
  }
  return TrimmedMeanRule(context.Describe(), context.HonestMajority(), [=](size_t) { return f; });
}

Result<Rule> MakeMeaMed(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return WindowRule(context.Describe(), context.HonestMajority(),
                    [=](size_t n) { return Window{Window::kNearestMedian, n - f}; });
}

}  // namespace fedagg
