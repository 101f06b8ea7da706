#pragma once

#include "core/backend/backend.h"

namespace fedagg {

// Like Backend::OrderedMean, but gives the result to `visit` in float64. A back end rounds to the
// dtype of the rows, so this widens the rows first, a few columns at a time.
Status VisitUnroundedOrderedMean(Backend& backend, RowSegments segments, const Mixing* mixing,
                                 Window window, const UnroundedVisitor& visit);

}  // namespace fedagg
