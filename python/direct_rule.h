#pragma once

#include <exception>
#include <utility>

#include "python/own_rule.h"

namespace fedagg::python {

// Calls a user's rule on the thread that aggregates, as fedagg.Aggregator does. That thread must
// not hold the GIL.
class DirectRuleCaller {
 public:
  // `function` takes a RuleUpdates. The caller must keep it alive.
  explicit DirectRuleCaller(nanobind::handle function) : function_(function) {}

  // This is a RuleCaller.
  Status operator()(const std::shared_ptr<RuleUpdates>& updates);

  // Throws what the function raised, if it raised anything.
  void Rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  nanobind::handle function_;
  std::exception_ptr raised_;
};

}  // namespace fedagg::python
