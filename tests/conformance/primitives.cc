#include <cfloat>
#include <cmath>
#include <numeric>

#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

using testing::Each;
using testing::ElementsAre;

struct Size {
  size_t rows;
  size_t columns;
};

// Around every vector width, block, group and tile.
constexpr auto kSizes = std::to_array<Size>(
    {{1, 1},   {2, 0},    {2, 7},   {3, 5003}, {4, 64},   {5, 17},  {7, 1025},   {8, 33},
     {9, 130}, {16, 31},  {17, 65}, {24, 9},   {25, 40},  {31, 15}, {32, 2100},  {33, 70},
     {47, 19}, {64, 100}, {65, 35}, {100, 18}, {129, 17}, {257, 9}, {3, 200'003}});

template <typename Check>
void ForEachCase(Random& random, Check check) {
  for (const DType dtype : kFloatTypes) {
    for (const auto [rows, columns] : kSizes) {
      SCOPED_TRACE(fmt::format("{} rows of {} {}", rows, columns, NameOf(dtype)));
      check(dtype, RandomMatrix(dtype, rows, columns, random));
    }
  }
}

Values Combine(Backend& backend, DType dtype, const Matrix& matrix, const Values& weights,
               double divisor = 1) {
  Output out(dtype, matrix.front().size());
  EXPECT_THAT(backend.Combine(EncodedRows(dtype, matrix).rows(), weights, divisor, out.data()),
              IsOk());
  return out.values();
}

Values OrderedMean(Backend& backend, DType dtype, const Matrix& matrix, RankWindow window) {
  Output out(dtype, matrix.front().size());
  EXPECT_THAT(backend.OrderedMean(EncodedRows(dtype, matrix).rows(), window, out.data()), IsOk());
  return out.values();
}

void ExpectDistances(Backend& backend, DType dtype, const Matrix& matrix) {
  DistanceMatrix distances(matrix.size());
  ASSERT_THAT(backend.Distances(EncodedRows(dtype, matrix).rows(), distances), IsOk());
  for (size_t i = 0; i < matrix.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const double exact = reference::SquaredDistance(matrix[i], matrix[j]);
      ASSERT_TRUE(distances(i, j) == exact ||
                  (std::isfinite(exact) && std::abs(distances(i, j) - exact) <= 1e-5 * exact))
          << "rows " << i << " and " << j << ": " << distances(i, j) << ", not " << exact;
    }
  }
}

TEST_P(Conformance, CombineMatchesTheReference) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    const Values weights = RandomMatrix(DType::kF32, 1, matrix.size(), random, 2).front();
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    EXPECT_TRUE(RoundedOnce(dtype, Combine(*backend, dtype, matrix, weights, total),
                            reference::WeightedMean(matrix, weights)));
  });
}

TEST_P(Conformance, CombineSkipsRowsOfZeroWeight) {
  for (const DType dtype : kFloatTypes) {
    const Matrix matrix = {{std::nan(""), 0}, {1, 2}, {HUGE_VAL, -HUGE_VAL}};
    EXPECT_THAT(Combine(*backend, dtype, matrix, {0, 1, 0}), ElementsAre(1, 2));
    EXPECT_THAT(Combine(*backend, dtype, matrix, {0, 0, 0}), ElementsAre(0, 0));
  }
}

TEST_P(Conformance, EveryFiniteHalfSurvivesARoundTrip) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  Values all = Decode(DType::kF16, std::as_bytes(std::span(bits)));
  std::erase_if(all, [](double value) { return !std::isfinite(value); });
  EXPECT_EQ(Combine(*backend, DType::kF16, {all}, {1}), all);
  EXPECT_EQ(OrderedMean(*backend, DType::kF16, {all}, {0, 1}), all);
}

TEST_P(Conformance, HalvesAreRoundedOnceToEven) {
  // The first lies just above a tie, where rounding through float32 would lose it.
  EXPECT_THAT(Combine(*backend, DType::kF16, {{1, -1}}, {1 + 0x1p-11 + 0x1p-40}),
              ElementsAre(1 + 0x1p-10, -1 - 0x1p-10));
  const Matrix neighbours = {{1, 1 + 0x1p-10, 0x1p-24}, {1 + 0x1p-10, 1 + 0x1p-9, 0x1p-23}};
  EXPECT_THAT(Combine(*backend, DType::kF16, neighbours, {0.5, 0.5}),
              ElementsAre(1, 1 + 0x1p-9, 0x1p-23));
}

TEST_P(Conformance, RunningSumMatchesTheReferenceAndCanBeReused) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    const EncodedRows encoded(dtype, matrix);
    const Rows rows = encoded.rows();
    const auto sum = *backend->NewRunningSum(dtype, rows.columns);
    ASSERT_THAT(sum->Add(rows.data[0], 1e9), IsOk());
    sum->Reset();
    ASSERT_THAT(sum->Add(nullptr, 0), IsOk());
    Values weights;
    for (const std::byte* row : rows.data) {
      ASSERT_THAT(sum->Add(row, weights.emplace_back(1 + random.Below(40'000))), IsOk());
    }
    Output out(dtype, rows.columns);
    ASSERT_THAT(sum->Read(std::accumulate(weights.begin(), weights.end(), 0.0), out.data()),
                IsOk());
    EXPECT_TRUE(RoundedOnce(dtype, out.values(), reference::WeightedMean(matrix, weights)));
  });
}

TEST_P(Conformance, RunningSumStartsAtZero) {
  Output out(DType::kF32, 100);
  ASSERT_THAT((*backend->NewRunningSum(DType::kF32, 100))->Read(1, out.data()), IsOk());
  EXPECT_THAT(out.values(), Each(0));
}

TEST_P(Conformance, OrderedMeanMatchesTheReference) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    const size_t n = matrix.size();
    const size_t first = random.Below(n);
    for (const RankWindow window :
         {RankWindow{(n - 1) / 2, 2 - n % 2}, {first, 1 + random.Below(n - first)}}) {
      EXPECT_TRUE(RoundedOnce(dtype, OrderedMean(*backend, dtype, matrix, window),
                              reference::WindowMean(matrix, window.first, window.count)));
    }
  });
}

TEST_P(Conformance, OrderedMeanFindsEveryRankAmongTies) {
  for (size_t n = 1; n <= 75; ++n) {
    Matrix matrix = RandomMatrix(DType::kF32, n, 21, random, 0, static_cast<double>(n) / 4);
    for (Values& row : matrix) std::ranges::transform(row, row.begin(), rint);
    for (size_t rank = 0; rank < n; ++rank) {
      const size_t count = std::min(n - rank, 1 + rank % 3);
      ASSERT_TRUE(RoundedOnce(DType::kF32,
                              OrderedMean(*backend, DType::kF32, matrix, {rank, count}),
                              reference::WindowMean(matrix, rank, count)))
          << "rank " << rank << " of " << n;
    }
  }
}

TEST_P(Conformance, OrderedMeanNeitherOverflowsNorDrifts) {
  for (const auto& [dtype, value] : {std::pair(DType::kF16, 65504.0),
                                     {DType::kF32, FLT_MAX},
                                     {DType::kF64, DBL_MAX},
                                     {DType::kF64, 0.1}}) {
    for (const size_t n : {2, 3, 7, 70}) {
      EXPECT_THAT(OrderedMean(*backend, dtype, Matrix(n, {value, -value}), {0, n}),
                  ElementsAre(value, -value));
    }
  }
}

TEST_P(Conformance, DistancesMatchTheReference) {
  ForEachCase(random,
              [&](DType dtype, const Matrix& matrix) { ExpectDistances(*backend, dtype, matrix); });
}

TEST_P(Conformance, DistancesAreAddedToWhatIsThere) {
  DistanceMatrix distances(2);
  for (const Matrix& part : {Matrix{{0, 0}, {3, 4}}, Matrix{{1}, {3}}}) {
    ASSERT_THAT(backend->Distances(EncodedRows(DType::kF32, part).rows(), distances), IsOk());
  }
  EXPECT_EQ(distances(0, 1), 29);
  EXPECT_EQ(distances(1, 0), 29);
}

TEST_P(Conformance, DistancesHoldForCloseRowsBesideEnormousOnes) {
  for (const double far : {1e3, 1e10, 1e30, 3e38}) {
    SCOPED_TRACE(far);
    Matrix matrix = RandomMatrix(DType::kF32, 6, 3000, random, 0.05, 1e-4);
    // Colluders: two the same, and one a single step away in a single column.
    matrix.insert(matrix.end(), 3, RandomMatrix(DType::kF32, 1, 3000, random, 0, far).front());
    matrix.back()[7] += Spacing(DType::kF32, matrix.back()[7]);
    ExpectDistances(*backend, DType::kF32, matrix);
  }
}

TEST_P(Conformance, DistancesOverflowToInfinityNotNan) {
  ExpectDistances(*backend, DType::kF64,
                  {{1, 2}, {DBL_MAX, 0}, {-DBL_MAX, 0}, {DBL_MAX, 3}, {1e200, 1}, {2, 2}});
}

TEST_P(Conformance, HandlesOverAThousandRows) {
  const Matrix matrix = RandomMatrix(DType::kF32, 1100, 5, random);
  EXPECT_TRUE(RoundedOnce(DType::kF32, OrderedMean(*backend, DType::kF32, matrix, {275, 550}),
                          reference::WindowMean(matrix, 275, 550)));
  ExpectDistances(*backend, DType::kF32, matrix);
}

}  // namespace
}  // namespace fedagg
