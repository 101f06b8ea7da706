#pragma once

#include <vector>

#include "core/aggregate/paging.h"
#include "core/update/update_store.h"
#include "server/aggregation/aggregation_setup.h"

namespace fedagg {

// How the rounds of one model stay within the run's memory budget.
struct MemoryPlan {
  bool streams;  // The value for Pipeline::streams.
  StoreLimits store;
  Paging paging;
};

// `buffers` has one flag for each tensor. Fails if the machine's memory cannot hold the models and
// the pipeline's state, even without any update.
Result<MemoryPlan> PlanMemory(const AggregationSetup& setup, const Pipeline& pipeline,
                              const Schema& schema, const std::vector<bool>& buffers);

}  // namespace fedagg
