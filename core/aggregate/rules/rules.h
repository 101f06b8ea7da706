#pragma once

#include "core/aggregate/rule.h"

// docs/rules.md defines each of these.
namespace fedagg {

Result<Rule> MakeFedAvg(RuleContext& context);

Result<Rule> MakeMedian(RuleContext& context);
Result<Rule> MakeTrimmedMean(RuleContext& context);
Result<Rule> MakeMeaMed(RuleContext& context);

Result<Rule> MakeKrum(RuleContext& context);
Result<Rule> MakeMultiKrum(RuleContext& context);
Result<Rule> MakeBulyan(RuleContext& context);

Result<Rule> MakeGeometricMedian(RuleContext& context);
Result<Rule> MakeCaf(RuleContext& context);
Result<Rule> MakeMda(RuleContext& context);
Result<Rule> MakeSmea(RuleContext& context);

Result<Rule> MakeMoNna(RuleContext& context);
Result<PreAggregator> MakeNnm(RuleContext& context);

Result<Rule> MakeCenteredClipping(RuleContext& context);
Result<PreAggregator> MakeClip(RuleContext& context);
Result<PreAggregator> MakeArc(RuleContext& context);

Result<PreAggregator> MakeBucketing(RuleContext& context);

// Writes the plain mean of some updates, and reports them as kept.
inline Result<RuleScores> KeepOnly(const Updates& updates, std::vector<size_t> kept) {
  FEDAGG_TRY(updates.WriteMean(kept));
  return RuleScores{std::move(kept)};
}

}  // namespace fedagg
