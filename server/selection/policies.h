#pragma once

#include <vector>

#include "server/selection/candidate.h"

// Each policy picks exactly `count`, at least one, from a larger pool that is sorted by name.
namespace fedagg {

std::vector<Pick> PickAtRandom(Pool pool, size_t count, const SelectionRequest& occasion);
std::vector<Pick> PickStrongest(Pool pool, size_t count, const SelectionRequest& occasion);
std::vector<Pick> PickFastest(Pool pool, size_t count, const SelectionRequest& occasion);
std::vector<Pick> PickByOort(Pool pool, size_t count, const SelectionRequest& occasion);

}  // namespace fedagg
