#include "tests/support/reference.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fedagg::reference {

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

Values WindowMean(const Matrix& rows, size_t first, size_t count) {
  Values mean(rows.front().size());
  for (size_t column = 0; column < mean.size(); ++column) {
    Values sorted;
    for (const Values& row : rows) sorted.push_back(row[column]);
    std::ranges::sort(sorted);
    const auto window = std::span(sorted).subspan(first, count);
    mean[column] = static_cast<double>(std::accumulate(window.begin(), window.end(), 0.0L) / count);
  }
  return mean;
}

Values Median(const Matrix& rows) {
  const size_t n = rows.size();
  return n % 2 == 1 ? WindowMean(rows, n / 2, 1) : WindowMean(rows, n / 2 - 1, 2);
}

double SquaredDistance(const Values& a, const Values& b) {
  long double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const long double difference = static_cast<long double>(a[i]) - b[i];
    sum += difference * difference;
  }
  return static_cast<double>(sum);
}

std::vector<size_t> KrumRanking(const Matrix& rows, size_t byzantine) {
  std::vector<std::pair<double, size_t>> scores;
  for (size_t i = 0; i < rows.size(); ++i) {
    Values others;
    for (size_t j = 0; j < rows.size(); ++j) {
      if (j != i) others.push_back(SquaredDistance(rows[i], rows[j]));
    }
    std::ranges::sort(others);
    others.resize(rows.size() - byzantine - 2);
    scores.emplace_back(std::accumulate(others.begin(), others.end(), 0.0), i);
  }
  std::ranges::sort(scores);
  std::vector<size_t> ranking(rows.size());
  std::ranges::transform(scores, ranking.begin(), &std::pair<double, size_t>::second);
  return ranking;
}

}  // namespace fedagg::reference
