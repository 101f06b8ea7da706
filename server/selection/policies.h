#pragma once

#include <vector>

#include "server/selection/candidate.h"

// Each policy picks exactly `count` clients. `count` is at least 1, and less than the size of the
// pool. The pool is sorted by name.
namespace fedagg {

std::vector<Pick> PickAtRandom(Pool pool, size_t count, const SelectionRequest& request);
std::vector<Pick> PickStrongest(Pool pool, size_t count, const SelectionRequest& request);
std::vector<Pick> PickFastest(Pool pool, size_t count, const SelectionRequest& request);
std::vector<Pick> PickByOort(Pool pool, size_t count, const SelectionRequest& request);

}  // namespace fedagg
