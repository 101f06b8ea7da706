#include "core/aggregate/geometry.h"

#include <cfloat>
#include <cmath>

#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

SymmetricMatrix ExpectDistances(Backend& backend, DType dtype, const Matrix& matrix) {
  const EncodedRows encoded(dtype, matrix);
  const Batch batch{{{encoded.rows(), nullptr}}, Values(matrix.size(), 1)};
  SymmetricMatrix distances = *MeasureDistances(Updates(backend, batch));
  for (size_t i = 0; i < matrix.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) {
      const double exact = reference::SquaredDistance(matrix[i], matrix[j]);
      EXPECT_TRUE(distances(i, j) == exact ||
                  (std::isfinite(exact) && std::abs(distances(i, j) - exact) <= 3e-6 * exact))
          << "rows " << i << " and " << j << ": " << distances(i, j) << ", not " << exact;
    }
  }
  return distances;
}

TEST_P(Conformance, DistancesMatchTheReference) {
  ForEachCase(random,
              [&](DType dtype, const Matrix& matrix) { ExpectDistances(*backend, dtype, matrix); });
}

TEST_P(Conformance, DistancesHoldForCloseRowsBesideEnormousOnes) {
  for (const double far : {1e3, 1e10, 1e30, 3e38}) {
    SCOPED_TRACE(far);
    Matrix matrix = RandomMatrix(DType::kF32, 6, 3000, random, 0.05, 1e-4);
    // Three colluding updates. Two are equal, and the third differs in the last bit of one column.
    matrix.insert(matrix.begin(), 3, RandomMatrix(DType::kF32, 1, 3000, random, 0, far).front());
    matrix.front()[7] += Spacing(DType::kF32, matrix.front()[7]);
    ExpectDistances(*backend, DType::kF32, matrix);
  }
}

TEST_P(Conformance, DistancesHoldWhereAnAttackerHidesFromTheSample) {
  Matrix matrix = RandomMatrix(DType::kF32, 5, 70'000, random, 0.05, 1e-4);
  matrix[3] = reference::Median(matrix);
  matrix[3][0] = 0x1p60;
  ExpectDistances(*backend, DType::kF32, matrix);
}

// Every product has the same size, so rounding errors add up and do not cancel.
TEST_P(Conformance, DistancesHoldForUpdatesOfSigns) {
  for (const double step : {0.001, 0.0137, 0.3}) {
    Matrix matrix = RandomMatrix(DType::kF32, 9, 9000, random);
    for (Values& row : matrix) {
      for (double& value : row) value = RoundTo(DType::kF32, std::copysign(step, value));
    }
    ExpectDistances(*backend, DType::kF32, matrix);
  }
}

TEST_P(Conformance, DistancesHoldAtEveryScaleAtOnce) {
  Matrix line;
  for (int power = -20; power < 20; ++power) {
    line.push_back({RoundTo(DType::kF32, std::pow(1.7, power))});
  }
  ExpectDistances(*backend, DType::kF32, line);
}

TEST_P(Conformance, EqualRowsHaveEqualDistances) {
  Matrix matrix = RandomMatrix(DType::kF32, 12, 300, random);
  matrix[10] = matrix[7] = matrix[2];
  const SymmetricMatrix distances = ExpectDistances(*backend, DType::kF32, matrix);
  for (size_t i = 0; i < matrix.size(); ++i) {
    EXPECT_THAT((Values{distances(7, i), distances(10, i)}), testing::Each(distances(2, i)));
  }
}

TEST_P(Conformance, DistancesOverflowToInfinityNotNan) {
  Matrix matrix = {{1, 2}, {DBL_MAX, 0}, {-DBL_MAX, 0}, {DBL_MAX, 3}, {1e200, 1}, {2, 2}};
  ExpectDistances(*backend, DType::kF64, matrix);
  std::swap(matrix[0], matrix[1]);
  ExpectDistances(*backend, DType::kF64, matrix);
}

}  // namespace
}  // namespace fedagg
