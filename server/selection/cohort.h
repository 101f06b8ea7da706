#pragma once

#include <functional>
#include <span>

#include "server/selection/candidate.h"

namespace fedagg {

// Chooses the clients to invite, and gives a reason for each client that is not invited.
// `candidates` must be sorted by name.
Selection ChooseCohort(std::span<const Candidate> candidates, const SelectionPlan& plan,
                       const SelectionRequest& request);

// Passes over each chosen client for which `should_drop` is true, and records the reason.
void PassOver(Selection& selection, const std::string& reason,
              const std::function<bool(const std::string&)>& should_drop);

// The most names that a record lists for one reason.
inline constexpr size_t kMaxPassedOverNames = 10'000;

// Replaces each longer list with its size, so that a record does not grow with the fleet.
void ShortenLists(Selection& selection);

}  // namespace fedagg
