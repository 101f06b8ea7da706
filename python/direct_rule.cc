#include "python/direct_rule.h"

#include <nanobind/stl/shared_ptr.h>

#include <mutex>

namespace fedagg::python {
namespace {

// The rule may pass its updates to other threads, or keep them after the round.
struct RoundAccess {
  std::mutex mutex;  // Guards is_over, and the use of the back end.
  bool is_over = false;
};

}  // namespace

Status DirectRuleCaller::operator()(const std::shared_ptr<RuleUpdates>& updates) {
  const auto access = std::make_shared<RoundAccess>();
  updates->set_executor([access](const std::function<Status()>& work) {
    const std::lock_guard lock(access->mutex);
    return access->is_over ? Fail("the round is over") : work();
  });
  try {
    const nanobind::gil_scoped_acquire locked;
    function_(updates);
  } catch (const std::exception&) {
    raised_ = std::current_exception();
  }
  const std::lock_guard lock(access->mutex);
  access->is_over = true;
  return raised_ ? Error{"the rule raised an exception", ErrorCode::kHookFailed} : Status();
}

}  // namespace fedagg::python
