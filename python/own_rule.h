#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/aggregate/rules/rule.h"

// A rule that is a Python function. _rule.py is the other half.
namespace fedagg::python {

// One round's updates, as the Python function reaches them. Python may keep this object after the
// round, but its methods then fail.
class RuleUpdates {
 public:
  // Runs work where the back end may be used, or fails if the round is over. It is called without
  // the GIL.
  using Executor = std::function<Status(const std::function<Status()>&)>;

  RuleUpdates(const Updates& updates, size_t byzantine);

  // Call this before Python gets the object.
  void set_executor(Executor executor) { executor_ = std::move(executor); }

  // Call this when the function has returned. If a primitive failed, its error is the result.
  Result<RuleScores> Finish() const;

 private:
  friend void BindRuleUpdates(nanobind::module_& module);

  // Runs `work` through the executor, and throws its error.
  void Run(const std::function<Status()>& work);
  Status CheckValues();

  nanobind::object Distances();
  nanobind::object Norms();
  nanobind::object Read(bool is_reference);
  void WriteWeightedMean(const std::vector<double>& weights);
  void WriteTrimmedMean(size_t trim, const std::vector<size_t>& among);
  void WriteValues(nanobind::handle values);

  const std::vector<std::string> names_;
  const std::vector<double> weights_;
  const size_t byzantine_;
  const size_t columns_;
  const DType dtype_;
  Executor executor_;
  std::atomic<bool> has_failed_ = false;

  // Only work that the executor runs may use these.
  const Updates& updates_;
  bool is_checked_;
  Status failure_;
  RuleScores scores_;
};

// Calls the user's function with the updates, and returns when it has returned. An exception is an
// error with the code kHookFailed.
using RuleCaller = std::function<Status(const std::shared_ptr<RuleUpdates>&)>;

// `has_reference` is true if every round has a global model.
std::function<RuleFactory> OwnRuleFactory(RuleCaller call, bool has_reference);

void BindRuleUpdates(nanobind::module_& module);

}  // namespace fedagg::python
