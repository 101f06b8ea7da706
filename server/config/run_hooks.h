#pragma once

#include <functional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "server/coordinator/records.h"
#include "server/transport/channel.h"

namespace fedagg {

// Returns the metrics of a committed model. It must return soon after a stop is requested.
using ServerEvaluator =
    std::function<Result<ScalarMap>(const GlobalModel& model, const std::stop_token& stop)>;

// Functions with which the program that hosts a server steers a run. Each may be empty.
//
// They are called one at a time, on a thread that does nothing else. The host must limit how long
// they take. An error with the code kHookFailed ends the run so that it can be resumed, and no hook
// is called after it. Only `evaluate` may fail with another code, which does not end the run.
struct RunHooks {
  using Configure = std::function<Result<ScalarMap>(uint64_t round, const NamedClient& client)>;

  // A config has no lists, but that of a Flower app may. A hook gives them under this key, as the
  // text of a JSON object.
  static constexpr const char* kListsKey = "fedagg.lists";

  // Each returns entries for one client's task. The entries that the plan sets override them.
  Configure fit_config;
  Configure evaluate_config;

  // Returns the names of a cohort. `clients` are those that are free and may train.
  std::function<Result<std::set<std::string>>(uint64_t round, std::vector<NamedClient> clients)>
      select;

  ServerEvaluator evaluate;

  // Gets each line of rounds.jsonl after it is stored. The next attempt sends no fit until then.
  std::function<Status(std::string record)> on_round;
};

}  // namespace fedagg
