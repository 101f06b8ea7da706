#pragma once

#include "core/aggregate/rules/rule.h"

// To register a rule, add a line with its name and its RuleFactory. Help texts list the rules in
// this order. docs/rules.md defines them.
#define FEDAGG_RULES(RULE)                        \
  RULE("fedavg", MakeFedAvg)                      \
  RULE("median", MakeMedian)                      \
  RULE("trimmed-mean", MakeTrimmedMean)           \
  RULE("krum", MakeKrum)                          \
  RULE("multi-krum", MakeMultiKrum)               \
  RULE("bulyan", MakeBulyan)                      \
  RULE("geometric-median", MakeGeometricMedian)   \
  RULE("centered-clipping", MakeCenteredClipping) \
  RULE("meamed", MakeMeaMed)                      \
  RULE("mda", MakeMda)                            \
  RULE("monna", MakeMoNna)                        \
  RULE("caf", MakeCaf)                            \
  RULE("smea", MakeSmea)                          \
  /* Add new rules above this line. */

namespace fedagg {

#define FEDAGG_DECLARE(name, function) RuleFactory function;
FEDAGG_RULES(FEDAGG_DECLARE)
#undef FEDAGG_DECLARE

}  // namespace fedagg
