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
  size_t version_bytes;  // The limit of the VersionStore.
  // Under secure aggregation: the limits for steps that are arriving, and for the groups' sums.
  StoreLimits masked_steps;
  StoreLimits masked_sums;
};

// `buffers` has one flag for each tensor. The model also has `frozen_bytes` of tensors that
// `schema` lacks. Fails if the machine's memory cannot hold the models and the pipeline's state,
// even without any update.
Result<MemoryPlan> PlanMemory(const AggregationSetup& setup, const Pipeline& pipeline,
                              const Schema& schema, const std::vector<bool>& buffers,
                              size_t frozen_bytes = 0);

}  // namespace fedagg
