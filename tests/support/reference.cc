#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace fedagg::reference {
namespace {

double Mean(std::span<const double> values) {
  return static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L) / values.size());
}

Values PerSortedColumn(const Matrix& rows, const std::function<double(const Values&)>& reduce) {
  Values result(rows.front().size());
  for (size_t column = 0; column < result.size(); ++column) {
    Values sorted;
    for (const Values& row : rows) sorted.push_back(row[column]);
    std::ranges::sort(sorted);
    result[column] = reduce(sorted);
  }
  return result;
}

Chosen Ranking(const Values& scores) {
  Chosen ranking(scores.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, {}, [&](size_t i) { return scores[i]; });
  return ranking;
}

Matrix Pick(const Matrix& rows, const Chosen& chosen) {
  Matrix picked;
  for (const size_t i : chosen) picked.push_back(rows[i]);
  return picked;
}

Values SquaredDistancesTo(const Matrix& rows, const Values& point) {
  Values distances;
  for (const Values& row : rows) distances.push_back(SquaredDistance(row, point));
  return distances;
}

Values KrumScores(const Matrix& rows, size_t neighbors) {
  Values scores;
  for (const Values& row : rows) {
    Values nearest = SquaredDistancesTo(rows, row);
    std::ranges::sort(nearest);
    nearest.resize(std::min(neighbors + 1, rows.size()));  // The first is the row itself.
    scores.push_back(std::accumulate(nearest.begin(), nearest.end(), 0.0));
  }
  return scores;
}

// Returns the subset of n - f rows with the lowest cost. Ties go to the first in dictionary order.
Chosen BestSubset(const Matrix& rows, size_t f, const std::function<double(const Matrix&)>& cost) {
  std::vector<int> left_out(rows.size() - f, 0);
  left_out.resize(rows.size(), 1);
  Chosen best;
  double least = HUGE_VAL;
  do {
    Chosen subset;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (left_out[i] == 0) subset.push_back(i);
    }
    if (const double own = cost(Pick(rows, subset)); own < least * (1 - 1e-12)) {
      least = own;
      best = subset;
    }
  } while (std::ranges::next_permutation(left_out).found);
  return best;
}

using Square = std::vector<std::vector<long double>>;

Square Covariance(const Matrix& rows, const Values& weights) {
  const Values mean = WeightedMean(rows, weights);
  const long double total = std::accumulate(weights.begin(), weights.end(), 0.0L);
  Square covariance(mean.size(), std::vector<long double>(mean.size()));
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t a = 0; a < mean.size(); ++a) {
      for (size_t b = 0; b < mean.size(); ++b) {
        covariance[a][b] += weights[i] / total * (rows[i][a] - mean[a]) * (rows[i][b] - mean[b]);
      }
    }
  }
  return covariance;
}

// Squaring a matrix repeatedly converges to a multiple of u u^T, where u is its top eigenvector.
std::pair<double, Values> TopEigenpair(const Square& matrix) {
  const size_t size = matrix.size();
  Square power = matrix;
  size_t top = 0;
  for (int step = 0; step < 30; ++step) {
    for (size_t a = 0; a < size; ++a) top = power[a][a] > power[top][top] ? a : top;
    const long double scale = power[top][top];
    if (scale == 0) return {0, Values(size)};
    Square next(size, std::vector<long double>(size));
    for (size_t a = 0; a < size; ++a) {
      for (size_t b = 0; b < size; ++b) {
        next[a][b] = std::inner_product(power[a].begin(), power[a].end(), power[b].begin(), 0.0L) /
                     scale / scale;
      }
    }
    power = next;
  }
  const long double value =
      std::inner_product(matrix[top].begin(), matrix[top].end(), power[top].begin(), 0.0L) /
      power[top][top];
  return {static_cast<double>(value), Values(power[top].begin(), power[top].end())};
}

}  // namespace

Values WeightedMean(const Matrix& rows, const Values& weights) {
  const long double total = std::accumulate(weights.begin(), weights.end(), 0.0L);
  Values mean(rows.front().size());
  for (size_t column = 0; column < mean.size(); ++column) {
    long double sum = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (weights[i] != 0) sum += static_cast<long double>(weights[i]) * rows[i][column];
    }
    mean[column] = static_cast<double>(sum / total);
  }
  return mean;
}

Values MeanOf(const Matrix& rows, const Chosen& chosen) {
  Values weights(rows.size());
  for (const size_t i : chosen) weights[i] = 1;
  return WeightedMean(rows, weights);
}

Values TrimmedMean(const Matrix& rows, size_t per_side) {
  return PerSortedColumn(rows, [&](const Values& sorted) {
    return Mean(std::span(sorted).subspan(per_side, sorted.size() - 2 * per_side));
  });
}

Values Median(const Matrix& rows) { return TrimmedMean(rows, (rows.size() - 1) / 2); }

Values MeanNearestMedian(const Matrix& rows, size_t count) {
  return PerSortedColumn(rows, [&](Values sorted) {
    const size_t n = sorted.size();
    const long double median = (static_cast<long double>(sorted[(n - 1) / 2]) + sorted[n / 2]) / 2;
    std::ranges::stable_sort(sorted, {}, [&](double value) { return std::abs(value - median); });
    return Mean(std::span(sorted).first(count));
  });
}

double SquaredDistance(const Values& a, const Values& b) {
  long double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const long double difference = static_cast<long double>(a[i]) - b[i];
    sum += difference * difference;
  }
  return static_cast<double>(sum);
}

Chosen KrumRanking(const Matrix& rows, size_t f) {
  return Ranking(KrumScores(rows, rows.size() - f - 2));
}

Values Bulyan(const Matrix& rows, size_t f) {
  Matrix remaining = rows;
  Matrix selection;
  while (selection.size() < rows.size() - 2 * f) {
    const size_t neighbors = remaining.size() > f + 2 ? remaining.size() - f - 2 : 1;
    const auto winner = static_cast<ptrdiff_t>(Ranking(KrumScores(remaining, neighbors)).front());
    selection.push_back(remaining[winner]);
    remaining.erase(remaining.begin() + winner);
  }
  return MeanNearestMedian(selection, selection.size() - 2 * f);
}

Chosen Nearest(const Matrix& rows, size_t to, size_t count) {
  Chosen nearest = Ranking(SquaredDistancesTo(rows, rows[to]));
  nearest.resize(count);
  return nearest;
}

Values GeometricMedian(const Matrix& rows, const Values& weights) {
  Values estimate = Median(rows);
  for (int step = 0; step < 5000; ++step) {
    Values pulls = SquaredDistancesTo(rows, estimate);
    for (size_t i = 0; i < rows.size(); ++i) {
      pulls[i] = weights[i] / std::max(1e-6, std::sqrt(pulls[i]));
    }
    const Values before = std::exchange(estimate, WeightedMean(rows, pulls));
    if (SquaredDistance(before, estimate) < 1e-26) break;
  }
  return estimate;
}

Values CenteredClipping(const Matrix& rows, Values centre, double tau, size_t iterations) {
  for (size_t step = 0; step < iterations; ++step) {
    centre = WeightedMean(Clip(rows, centre, tau), Values(rows.size(), 1));
  }
  return centre;
}

Chosen MinimumDiameterSubset(const Matrix& rows, size_t f) {
  return BestSubset(rows, f, [](const Matrix& subset) {
    double diameter = 0;
    for (const Values& row : subset) {
      diameter = std::max(diameter, std::ranges::max(SquaredDistancesTo(subset, row)));
    }
    return diameter;
  });
}

Chosen SmallestEigenvalueSubset(const Matrix& rows, size_t f) {
  return BestSubset(rows, f, [](const Matrix& subset) {
    return TopEigenpair(Covariance(subset, Values(subset.size(), 1))).first;
  });
}

Values Caf(const Matrix& rows, size_t f, double bias) {
  Values weights(rows.size(), 1);
  Values best = WeightedMean(rows, weights);
  double least = HUGE_VAL;
  while (std::accumulate(weights.begin(), weights.end(), 0.0) >
         static_cast<double>(rows.size() - 2 * f)) {
    const Values mean = WeightedMean(rows, weights);
    const auto [variance, axis] = TopEigenpair(Covariance(rows, weights));
    if (variance < least * (1 + bias)) std::tie(least, best) = std::tie(variance, mean);
    Values squares(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      for (size_t k = 0; k < axis.size(); ++k) squares[i] += axis[k] * (rows[i][k] - mean[k]);
      squares[i] *= weights[i] > 0 ? squares[i] : 0;
    }
    const double most = std::ranges::max(squares);
    if (most == 0) break;
    for (size_t i = 0; i < rows.size(); ++i) weights[i] *= 1 - squares[i] / most;
  }
  return best;
}

Matrix NearestNeighborMixing(const Matrix& rows, size_t f) {
  Matrix mixed;
  for (size_t i = 0; i < rows.size(); ++i) {
    mixed.push_back(MeanOf(rows, Nearest(rows, i, rows.size() - f)));
  }
  return mixed;
}

Matrix Clip(Matrix rows, const Values& centre, double radius) {
  for (Values& row : rows) {
    const double length = std::sqrt(SquaredDistance(row, centre));
    if (length <= radius) continue;
    for (size_t k = 0; k < row.size(); ++k) {
      row[k] = centre[k] + (row[k] - centre[k]) * (radius / length);
    }
  }
  return rows;
}

Matrix AdaptiveClip(const Matrix& rows, const Values& centre, size_t f) {
  const size_t n = rows.size();
  Values squares = SquaredDistancesTo(rows, centre);
  std::ranges::sort(squares);
  return Clip(rows, centre, std::sqrt(squares[n - 1 - 2 * f * (n - f) / n]));
}

}  // namespace fedagg::reference
