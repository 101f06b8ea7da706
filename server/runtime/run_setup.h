#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/aggregation/model_committer.h"
#include "server/config/compression_plan.h"
#include "server/config/run_hooks.h"
#include "server/coordinator/plan.h"
#include "server/observe/observer.h"
#include "server/runtime/run_clock.h"
#include "server/runtime/run_planner.h"
#include "server/store/run_store.h"

namespace fedagg {

// Everything that a Runtime is made from.
struct RunSetup {
  RunPlan plan;
  CompressionPlan compression;
  std::string rule_name;
  Settings settings;  // For run.json.
  AggregationSetup aggregation;
  SealedModel initial_model;        // Null to ask the strongest client, and for a resumed run.
  std::unique_ptr<RunStore> store;  // It has been begun, or resumed from `checkpoint`.
  std::optional<Checkpoint> checkpoint;
  RunHooks hooks;
  std::vector<RunObserver*> observers;  // They must outlive the runtime, and so must the clock.
  RunClock* clock;
  RunPlanner* planner = nullptr;  // Set if the run has a Flower app. It must outlive the runtime.
};

}  // namespace fedagg
