#pragma once

#include <vector>

#include "tests/support/models.h"

// The rules as their papers state them, naively and in more than double precision. The back ends
// share the real rules, so comparing them with each other could never find a rule's bug.
namespace fedagg::reference {

Values WeightedMean(const Matrix& rows, const Values& weights);
Values WindowMean(const Matrix& rows, size_t first, size_t count);
Values Median(const Matrix& rows);
double SquaredDistance(const Values& a, const Values& b);

// Every row, the best Krum score first.
std::vector<size_t> KrumRanking(const Matrix& rows, size_t byzantine);

}  // namespace fedagg::reference
