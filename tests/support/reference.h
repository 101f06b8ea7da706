#pragma once

#include <vector>

#include "tests/support/models.h"

// The rules as their papers state them, implemented naively and in more than double precision. All
// back ends share one implementation of the real rules, so comparing back ends with each other
// cannot find a bug in a rule.
namespace fedagg::reference {

using Chosen = std::vector<size_t>;

Values WeightedMean(const Matrix& rows, const Values& weights);
Values MeanOf(const Matrix& rows, const Chosen& chosen);
Values TrimmedMean(const Matrix& rows, size_t per_side);
Values Median(const Matrix& rows);
Values MeanNearestMedian(const Matrix& rows, size_t count);
double SquaredDistance(const Values& a, const Values& b);

// Returns all rows, sorted from the best Krum score to the worst.
Chosen KrumRanking(const Matrix& rows, size_t f);
Values Bulyan(const Matrix& rows, size_t f);
Chosen Nearest(const Matrix& rows, size_t to, size_t count);
Values GeometricMedian(const Matrix& rows, const Values& weights);
Values CenteredClipping(const Matrix& rows, Values centre, double tau, size_t iterations);

// The next three functions take time that is cubic in the number of columns, or exponential in the
// number of rows.
Chosen MinimumDiameterSubset(const Matrix& rows, size_t f);
Chosen SmallestEigenvalueSubset(const Matrix& rows, size_t f);
// CAF returns the mean of the iteration with the smallest variance. A positive `bias` favours later
// iterations by that fraction, and a negative `bias` favours earlier iterations.
Values Caf(const Matrix& rows, size_t f, double bias);

Matrix NearestNeighborMixing(const Matrix& rows, size_t f);
Matrix Clip(Matrix rows, const Values& centre, double radius);
Matrix AdaptiveClip(const Matrix& rows, const Values& centre, size_t f);

}  // namespace fedagg::reference
