#include <cfloat>
#include <cmath>
#include <numeric>

#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

using testing::Each;
using testing::ElementsAre;

Values Combine(Backend& backend, DType dtype, const Matrix& matrix, const Values& weights,
               double divisor = 1) {
  Output out(dtype, matrix.front().size());
  EXPECT_THAT(backend.Combine(EncodedRows(dtype, matrix).rows(), weights, divisor, out.data()),
              IsOk());
  return out.values();
}

Values OrderedMean(Backend& backend, DType dtype, const Matrix& matrix, Window window) {
  Output out(dtype, matrix.front().size());
  EXPECT_THAT(backend.OrderedMean(EncodedRows(dtype, matrix).rows(), window, out.data()), IsOk());
  return out.values();
}

Values WindowMean(const Matrix& matrix, Window window) {
  return window.kind == Window::kMiddle
             ? reference::TrimmedMean(matrix, (matrix.size() - window.count) / 2)
             : reference::MeanNearestMedian(matrix, window.count);
}

// The last row of `matrix` is the centre.
void ExpectProducts(Backend& backend, const MixedRows& rows, const Matrix& matrix) {
  const size_t n = matrix.size() - 1;
  SymmetricMatrix gram(n);
  Values norms(n);
  for (int twice = 0; twice < 2; ++twice) {  // Both primitives add to their outputs.
    ASSERT_THAT(backend.Gram(rows, gram), IsOk());
    ASSERT_THAT(backend.Norms(rows, norms), IsOk());
  }
  for (size_t i = 0; i < n; ++i) {
    const double a = reference::SquaredDistance(matrix[i], matrix.back());
    ASSERT_NEAR(norms[i] / 2, a, 1e-6 * a) << i;
    for (size_t j = 0; j <= i; ++j) {
      const double b = reference::SquaredDistance(matrix[j], matrix.back());
      const double product = (a + b - reference::SquaredDistance(matrix[i], matrix[j])) / 2;
      ASSERT_NEAR(gram(i, j) / 2, product, 1e-6 * std::sqrt(a * b)) << i << " and " << j;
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
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    Values all = Decode(dtype, std::as_bytes(std::span(bits)));
    std::erase_if(all, [](double value) { return !std::isfinite(value); });
    EXPECT_EQ(Combine(*backend, dtype, {all}, {1}), all);
    EXPECT_EQ(OrderedMean(*backend, dtype, {all}, Window::Median(1)), all);
  }
}

TEST_P(Conformance, HalvesAreRoundedOnceToEven) {
  // The first result lies just above a tie. Rounding through float32 would turn it into a tie.
  EXPECT_THAT(Combine(*backend, DType::kF16, {{1, -1}}, {1 + 0x1p-11 + 0x1p-40}),
              ElementsAre(1 + 0x1p-10, -1 - 0x1p-10));
  EXPECT_THAT(Combine(*backend, DType::kBF16, {{1, -1}}, {1 + 0x1p-8 + 0x1p-40}),
              ElementsAre(1 + 0x1p-7, -1 - 0x1p-7));
  const Matrix neighbours = {{1, 1 + 0x1p-10, 0x1p-24}, {1 + 0x1p-10, 1 + 0x1p-9, 0x1p-23}};
  EXPECT_THAT(Combine(*backend, DType::kF16, neighbours, {0.5, 0.5}),
              ElementsAre(1, 1 + 0x1p-9, 0x1p-23));
}

TEST_P(Conformance, RunningSumMatchesTheReferenceAndCanBeReused) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    const EncodedRows encoded(dtype, matrix);
    const Rows rows = encoded.rows();
    const auto sum = *NewSum(*backend, dtype, rows.columns);
    ASSERT_THAT(sum->Add(std::array{rows.data[0]}, 1e9), IsOk());
    sum->Reset();
    ASSERT_THAT(sum->Add({}, 0), IsOk());
    Values weights;
    for (const std::byte* row : rows.data) {
      ASSERT_THAT(sum->Add(std::array{row}, weights.emplace_back(1 + random.Below(40'000))),
                  IsOk());
    }
    Output out(dtype, rows.columns);
    ASSERT_THAT(
        sum->Read(std::accumulate(weights.begin(), weights.end(), 0.0), std::array{out.data()}),
        IsOk());
    EXPECT_TRUE(RoundedOnce(dtype, out.values(), reference::WeightedMean(matrix, weights)));
  });
}

TEST_P(Conformance, RunningSumGivesTheSameBitsForModelsInOneCall) {
  for (const DType dtype : kFloatTypes) {
    const EncodedRows encoded(dtype, RandomMatrix(dtype, 6, 1237, random));
    const Rows rows = encoded.rows();
    const auto singly = *NewSum(*backend, dtype, rows.columns);
    const auto together = *NewSum(*backend, dtype, rows.columns);
    std::vector<RunningSum::Addend> models;
    for (const double weight : {0.1, 0.0, 0.3, 7.0, 1e-3, 2.0}) {
      models.push_back({rows.data.subspan(models.size(), 1), weight});
      ASSERT_THAT(singly->Add(models.back().rows, weight), IsOk());
    }
    ASSERT_THAT(together->AddAll(models), IsOk());
    Output expected(dtype, rows.columns);
    Output actual(dtype, rows.columns);
    ASSERT_THAT(singly->Read(3, std::array{expected.data()}), IsOk());
    ASSERT_THAT(together->Read(3, std::array{actual.data()}), IsOk());
    EXPECT_EQ(actual.values(), expected.values());
  }
}

// Each mean lies exactly halfway between two neighbouring values, so the least error in the
// division would round it the wrong way.
TEST_P(Conformance, DivisionKeepsExactTies) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) {
    const Values low = RandomMatrix(dtype, 1, 200, random, 100, 10).front();
    Values high;
    Values expected;
    for (const double value : low) {
      high.push_back(value + Spacing(dtype, value));
      expected.push_back(RoundTo(dtype, (value + high.back()) / 2));
    }
    for (const double weight : {3, 7, 49, 75, 99, 12'345, 1'000'003}) {
      EXPECT_EQ(Combine(*backend, dtype, {low, high}, {weight, weight}, 2 * weight), expected);
    }
  }
}

TEST_P(Conformance, RunningSumStartsAtZero) {
  Output out(DType::kF32, 100);
  ASSERT_THAT((*NewSum(*backend, DType::kF32, 100))->Read(1, std::array{out.data()}), IsOk());
  EXPECT_THAT(out.values(), Each(0));
}

TEST_P(Conformance, OrderedMeanMatchesTheReference) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    const size_t n = matrix.size();
    for (const Window window : {Window::Median(n), Window::Trimmed(n, random.Below((n + 1) / 2)),
                                Window{Window::kNearestMedian, 1 + random.Below(n)}}) {
      EXPECT_TRUE(RoundedOnce(dtype, OrderedMean(*backend, dtype, matrix, window),
                              WindowMean(matrix, window)));
    }
  });
}

TEST_P(Conformance, OrderedMeanFindsEveryWindowAmongTies) {
  for (size_t n = 1; n <= 75; ++n) {
    Matrix matrix = RandomMatrix(DType::kF32, n, 21, random, 0, static_cast<double>(n) / 4);
    for (Values& row : matrix) std::ranges::transform(row, row.begin(), rint);
    for (size_t count = 1; count <= n; ++count) {
      for (const Window window :
           {Window{Window::kMiddle, count}, {Window::kNearestMedian, count}}) {
        if (!window.Fits(n)) continue;
        ASSERT_TRUE(RoundedOnce(DType::kF32, OrderedMean(*backend, DType::kF32, matrix, window),
                                WindowMean(matrix, window)))
            << count << " of " << n << ", kind " << window.kind;
      }
    }
  }
}

// Random bits give both signs, subnormal values and every exponent.
TEST_P(Conformance, HalvesOfAnyBitsAreSortedByValue) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    for (const size_t n : {5, 19, 33, 71}) {
      Matrix matrix;
      while (matrix.size() < n) {
        std::vector<uint16_t> bits(3000);
        for (uint16_t& value : bits) value = static_cast<uint16_t>(random.Next());
        matrix.push_back(Decode(dtype, std::as_bytes(std::span(bits))));
      }
      const Values medians = OrderedMean(*backend, dtype, matrix, Window::Median(n));
      for (size_t column = 0; column < medians.size(); ++column) {
        Values values;
        for (const Values& row : matrix) values.push_back(row[column]);
        if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
          ASSERT_FALSE(std::isfinite(medians[column])) << column;
          continue;
        }
        std::ranges::sort(values);
        ASSERT_EQ(medians[column], values[n / 2]) << column;
      }
    }
  }
}

// The counts lie around the points where a GPU moves from registers to shared memory, and from
// shared memory to scratch memory.
TEST_P(Conformance, OrderedMeanTakesLongColumns) {
  for (const DType dtype : {DType::kBF16, DType::kF32, DType::kF64}) {
    for (const size_t n : {127, 128, 160, 256, 257, 512, 513, 1024, 1025, 2048, 2100}) {
      SCOPED_TRACE(fmt::format("{} rows of {}", n, NameOf(dtype)));
      Matrix matrix = RandomMatrix(dtype, n, 11, random);
      for (const Window window :
           {Window::Median(n), Window::Trimmed(n, n / 4), Window{Window::kNearestMedian, n / 3}}) {
        EXPECT_TRUE(RoundedOnce(dtype, OrderedMean(*backend, dtype, matrix, window),
                                WindowMean(matrix, window)));
      }
      matrix[random.Below(n)][9] = std::nan("");
      EXPECT_FALSE(std::isfinite(OrderedMean(*backend, dtype, matrix, Window::Median(n))[9]));
    }
  }
}

TEST_P(Conformance, OrderedMeanNeitherOverflowsNorDrifts) {
  for (const auto& [dtype, value] : {std::pair(DType::kF16, 65504.0),
                                     {DType::kBF16, 0x1.fep127},
                                     {DType::kF32, FLT_MAX},
                                     {DType::kF64, DBL_MAX},
                                     {DType::kF64, 0.1}}) {
    for (const size_t n : {2, 3, 7, 70}) {
      EXPECT_THAT(OrderedMean(*backend, dtype, Matrix(n, {value, -value}), Window::Trimmed(n, 0)),
                  ElementsAre(value, -value));
    }
  }
}

TEST_P(Conformance, ProductsMatchTheReference) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    ExpectProducts(*backend, EncodedRows(dtype, matrix).rows(), matrix);
  });
}

// The counts lie around the points where a GPU divides the triangular matrix differently.
TEST_P(Conformance, ProductsTakeManyRows) {
  for (const size_t n : {34, 66, 130, 193, 194, 258, 400}) {
    const Matrix matrix = RandomMatrix(DType::kF32, n, 70, random);
    ExpectProducts(*backend, EncodedRows(DType::kF32, matrix).rows(), matrix);
  }
}

// Updates that consist of signs give the same product many times, and it rounds the same way each
// time.
TEST_P(Conformance, ProductsOfEqualStepsDoNotDrift) {
  for (const size_t n : {9, 70}) {
    Matrix matrix = RandomMatrix(DType::kF32, n, 1, random);
    for (Values& row : matrix) row.resize(4200, double{row.front()});
    const EncodedRows encoded(DType::kF32, matrix);
    SymmetricMatrix gram(n - 1);
    ASSERT_THAT(backend->Gram(encoded.rows(), gram), IsOk());
    for (size_t i = 0; i < gram.size(); ++i) {
      const double exact = reference::SquaredDistance(matrix[i], matrix.back());
      EXPECT_NEAR(gram(i, i), exact, 2e-6 * exact) << i << " of " << n;
    }
  }
}

TEST_P(Conformance, ProductsOfFloatsDoNotOverflow) {
  const Matrix matrix = RandomMatrix(DType::kF32, 6, 100, random, 0, 3e38);
  ExpectProducts(*backend, EncodedRows(DType::kF32, matrix).rows(), matrix);
}

TEST_P(Conformance, RowsCanBeMixedOnTheWay) {
  const Mixing mixing{{{{0, 0.25}, {2, 0.75}}, {{1, 1}}, {}}, {1, 0, 0, 1, 2}};
  for (const DType dtype : kFloatTypes) {
    const Matrix source = RandomMatrix(dtype, 3, 4099, random);
    Values blend = reference::WeightedMean(source, {1, 0, 3});
    for (double& value : blend) value = RoundTo(RealOf(dtype), value);
    const Matrix mixed = {source[1], blend, blend, source[1], Values(blend.size())};

    const EncodedRows encoded(dtype, source);
    ExpectProducts(*backend, {encoded.rows(), &mixing}, mixed);
    Output out(dtype, blend.size());
    ASSERT_THAT(backend->OrderedMean({encoded.rows(), &mixing}, Window::Trimmed(5, 1), out.data()),
                IsOk());
    EXPECT_TRUE(RoundedOnce(dtype, out.values(), reference::TrimmedMean(mixed, 1)));
  }
}

// A GPU uses one comparison of bits for both 16-bit dtypes, so this tries every bit pattern.
TEST_P(Conformance, EveryHalfSortsInItsPlaceOrShows) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<uint16_t> low(bits.size(), 0x8003);  // A tiny negative number, in either dtype.
  std::vector<uint16_t> high(bits.size(), 0x4100);
  const auto bytes = [](const std::vector<uint16_t>& row) { return std::as_bytes(std::span(row)); };
  const std::array data = {bytes(high).data(), bytes(bits).data(), bytes(low).data()};
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    Output out(dtype, bits.size());
    ASSERT_THAT(backend->OrderedMean(Rows{dtype, data, bits.size()}, Window::Median(3), out.data()),
                IsOk());
    const Values all = Decode(dtype, bytes(bits));
    const Values medians = out.values();
    for (size_t i = 0; i < all.size(); ++i) {
      ASSERT_TRUE(std::isfinite(all[i])
                      ? medians[i] == std::clamp(all[i], all[low[0]], all[high[0]])
                      : !std::isfinite(medians[i]))
          << NameOf(dtype) << " " << i;
    }
  }
}

// AggregateFinite relies on this.
TEST_P(Conformance, AValueThatIsNotFiniteAlwaysShows) {
  const auto is_finite = testing::Truly([](double value) { return std::isfinite(value); });
  for (const DType dtype : kFloatTypes) {
    for (const size_t n : {2, 8, 9, 32, 41, 70}) {
      for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
        Matrix matrix = RandomMatrix(dtype, n, 35, random);
        const size_t row = random.Below(n);
        const size_t column = random.Below(35);
        matrix[row][column] = bad;
        SCOPED_TRACE(fmt::format("{} in row {} of {}, {}", bad, row, n, NameOf(dtype)));
        for (const Values& out :
             {Combine(*backend, dtype, matrix, Values(n, 1e-9)),
              OrderedMean(*backend, dtype, matrix, Window::Median(n)),
              OrderedMean(*backend, dtype, matrix, Window::Trimmed(n, n / 5)),
              OrderedMean(*backend, dtype, matrix, {Window::kNearestMedian, 1})}) {
          EXPECT_THAT(out[column], testing::Not(is_finite));
        }
        const EncodedRows encoded(dtype, matrix);
        SymmetricMatrix gram(n - 1);
        Values norms(n - 1);
        ASSERT_THAT(backend->Gram(encoded.rows(), gram), IsOk());
        ASSERT_THAT(backend->Norms(encoded.rows(), norms), IsOk());
        const size_t bad_index = row % (n - 1);
        EXPECT_THAT((Values{gram(bad_index, bad_index), norms[bad_index]}),
                    Each(testing::Not(is_finite)));
      }
    }
  }
}

}  // namespace
}  // namespace fedagg
