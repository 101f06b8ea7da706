#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/aggregation/model_committer.h"
#include "server/coordinator/plan.h"
#include "server/observe/observer.h"
#include "server/runtime/evaluate_command.h"
#include "server/store/run_folder.h"

namespace fedagg {

// Everything that a Runtime is made from.
struct RunSetup {
  RunPlan plan;
  std::string rule_name;
  Settings settings;  // For run.json.
  AggregationSetup aggregation;
  SealedModel initial_model;  // Null to ask the strongest client, and for a resumed run.
  RunFolder folder;           // It has been begun, or resumed from `checkpoint`.
  std::optional<Checkpoint> checkpoint;
  ServerEvaluator evaluate;             // May be empty.
  std::vector<RunObserver*> observers;  // They must outlive the runtime.
};

}  // namespace fedagg
