#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/coordinator/messages.h"

namespace fedagg {

// An update of round 1 that does not match the first model. The first model may have been only a
// placeholder, so the update proposes its own layout.
struct LayoutProposal {
  std::shared_ptr<const ModelSummary> summary;
  std::string mismatch;  // Why it does not match. Empty if the first model has no tensors.
};

// A proposed layout replaces the model's only if more than half of the accepted updates have it.
// Returns the accepted updates that do not have the resulting layout.
std::vector<Rejection> VoteOnLayout(const TaskResults& fit,
                                    const std::map<std::string, LayoutProposal>& proposals);

}  // namespace fedagg
