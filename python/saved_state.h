#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "core/aggregate/pipeline_runner.h"

namespace fedagg::python {

// A copy of what a pipeline keeps between rounds, for pickling.
struct SavedState {
  static SavedState Of(PipelineRunner& runner);

  // `runner` must have the same pipeline, and must not have run a round.
  Status RestoreTo(PipelineRunner& runner) const;

  uint64_t rounds = 0;
  std::vector<std::tuple<std::string, size_t>> blocks;  // The dtype and the number of values.
  std::vector<std::string> tensors;                     // The bytes of each.
};

}  // namespace fedagg::python
