#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/coordinator/messages.h"

namespace fedagg {

// An update of round one that does not fit the first model, which may have been a placeholder.
struct Proposal {
  std::shared_ptr<const ModelSummary> summary;
  std::string misfit;  // Empty if the first model has no tensors.
};

// A proposed layout replaces the model's only if more than half of the accepted updates have it.
// Returns the accepted updates that do not have the layout that then holds.
std::vector<Rejection> VoteOnLayout(const TaskResults& fit,
                                    const std::map<std::string, Proposal>& proposals);

}  // namespace fedagg
