#pragma once

#include <string>

#include "core/aggregate/pipeline.h"
#include "server/store/manifest.h"
#include "server/transport/channel.h"

namespace fedagg {

// What a run does after it has adopted a plan.
struct PlannedRun {
  RunPlan plan;
  Pipeline pipeline;
  Settings fixed_settings;  // For the checkpoints.
  Settings all_settings;    // For run.json.
  FlowerAppRecord app;
};

// Reads the plans that clients give, and makes the run follow one. Only the event loop calls it.
class RunPlanner {
 public:
  virtual ~RunPlanner() = default;

  // `values` are those of a client's answer to kPlan.
  virtual Result<OfferedPlan> ReadOffer(const ScalarMap& values) const = 0;

  // Fails if the run cannot follow this plan. The error says what the user can do.
  virtual Result<PlannedRun> Adopt(const std::string& text) = 0;

  // Adds the app's settings to a task, and the plan's config. The task's own entries stay.
  virtual void AddToTask(Task& task) const = 0;
};

}  // namespace fedagg
