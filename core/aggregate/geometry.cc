// Distances are computed from inner products around a centre, which takes half the arithmetic of
// subtracting each pair. But |a|^2 + |b|^2 - 2ab loses its digits if two updates are much nearer to
// each other than to the centre. Such pairs are measured again, with one of them as the centre.

#include "core/aggregate/geometry.h"

#include <algorithm>
#include <cmath>

#include "core/math/indices.h"

namespace fedagg {
namespace {

// A distance is reliable if it is at least this fraction of |a|^2 + |b|^2.
constexpr double kMinUncancelled = 1.0 / 8;
// For choosing a centre, two or three digits of each distance are enough.
constexpr double kMinUncancelledInSample = 1e-4;
constexpr size_t kSampleColumns = 1024;
constexpr double kUnknown = -1;

// The Gram matrix of `group`, with the update `centre` as the origin. `group` contains `centre`.
Result<SymmetricMatrix> GramAbout(const Updates& updates, std::span<const size_t> group,
                                  size_t centre) {
  std::vector<size_t> others;
  std::vector<size_t> positions;
  for (size_t position = 0; position < group.size(); ++position) {
    if (group[position] == centre) continue;
    others.push_back(group[position]);
    positions.push_back(position);
  }
  const SymmetricMatrix measured = FEDAGG_TRY(updates.Gram(others, updates.vectors()[centre]));
  SymmetricMatrix gram(group.size());
  for (size_t i = 0; i < others.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) gram(positions[i], positions[j]) = measured(i, j);
  }
  return gram;
}

// A matrix of distances that is filled in by one or more measurements.
class PartialDistances {
 public:
  PartialDistances(size_t updates, double min_uncancelled)
      : min_uncancelled_(min_uncancelled), distances_(updates), unknowns_(updates, updates - 1) {
    for (size_t i = 0; i < updates; ++i) std::fill_n(distances_.row(i), i, kUnknown);
  }

  // Stores the distances that `gram` gives reliably. Distances from the centre are always reliable.
  void AddReliable(std::span<const size_t> group, const SymmetricMatrix& gram) {
    for (size_t i = 0; i < group.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        double& known = distances_(group[i], group[j]);
        if (known != kUnknown) continue;
        const double squares = gram(i, i) + gram(j, j);
        const bool from_centre = gram(i, i) == 0 || gram(j, j) == 0;
        const double distance = from_centre ? squares : squares - 2 * gram(i, j);
        if (from_centre || (std::isfinite(distance) && distance >= min_uncancelled_ * squares)) {
          known = distance;
          --unknowns_[group[i]];
          --unknowns_[group[j]];
        }
      }
    }
  }

  // Repeatedly measures around the update with the most unknown distances, until all are known.
  Result<SymmetricMatrix> Complete(const Updates& updates) && {
    for (;;) {
      const size_t centre = std::ranges::max_element(unknowns_) - unknowns_.begin();
      if (unknowns_[centre] == 0) break;
      std::vector<size_t> group = Indices(distances_.size());
      std::erase_if(group, [&](size_t i) { return i != centre && distances_(i, centre) >= 0; });
      const SymmetricMatrix gram = FEDAGG_TRY(GramAbout(updates, group, centre));
      AddReliable(group, gram);
    }
    TieEqualUpdates();
    return std::move(distances_);
  }

 private:
  void TieEqualUpdates() {
    for (size_t i = 0; i < distances_.size(); ++i) {
      const size_t equal =
          std::find(distances_.row(i), distances_.row(i) + i, 0) - distances_.row(i);
      if (equal == i) continue;
      for (size_t k = 0; k < distances_.size(); ++k) distances_(i, k) = distances_(equal, k);
    }
  }

  double min_uncancelled_;
  SymmetricMatrix distances_;
  std::vector<size_t> unknowns_;  // For each update, the number of its unknown distances.
};

struct Measurement {
  size_t centre;
  SymmetricMatrix gram;
  SymmetricMatrix distances;
};

Result<Measurement> MeasureAbout(const Updates& updates, size_t centre,
                                 double min_uncancelled = kMinUncancelled) {
  const std::vector<size_t> all = Indices(updates.count());
  SymmetricMatrix gram = FEDAGG_TRY(GramAbout(updates, all, centre));
  PartialDistances partial(all.size(), min_uncancelled);
  partial.AddReliable(all, gram);
  SymmetricMatrix distances = FEDAGG_TRY(std::move(partial).Complete(updates));
  return Measurement{centre, std::move(gram), std::move(distances)};
}

// For each update, the smallest squared radius around it that holds a majority of the updates.
std::vector<double> MajorityRadii(const SymmetricMatrix& distances) {
  std::vector<double> radii;
  std::vector<double> row(distances.size());
  const auto middle = row.begin() + static_cast<ptrdiff_t>(row.size() / 2);
  for (size_t i = 0; i < row.size(); ++i) {
    for (size_t j = 0; j < row.size(); ++j) row[j] = distances(i, j);
    std::ranges::nth_element(row, middle);
    radii.push_back(*middle);
  }
  return radii;
}

size_t ArgMin(std::span<const double> values) {
  return std::ranges::min_element(values) - values.begin();
}

// Chooses the centre from a few columns. A bad choice costs another pass, but no accuracy.
Result<Measurement> Measure(const Updates& updates) {
  if (updates.columns() < 64 * kSampleColumns) return MeasureAbout(updates, 0);
  const Measurement sample =
      FEDAGG_TRY(MeasureAbout(updates.Sample(kSampleColumns), 0, kMinUncancelledInSample));
  return MeasureAbout(updates, ArgMin(MajorityRadii(sample.distances)));
}

}  // namespace

Result<SymmetricMatrix> MeasureDistances(const Updates& updates) {
  return FEDAGG_TRY(Measure(updates)).distances;
}

Result<Geometry> MeasureGeometry(const Updates& updates) {
  constexpr double kFarthest = 1e300;
  Measurement measured = FEDAGG_TRY(Measure(updates));
  const std::vector<double> radii = MajorityRadii(measured.distances);
  const size_t medoid = ArgMin(radii);
  std::vector<size_t> members = Indices(updates.count());
  if (radii[measured.centre] > 16 * radii[medoid] || measured.gram(medoid, medoid) > kFarthest) {
    measured.gram = FEDAGG_TRY(GramAbout(updates, members, medoid));
  }
  std::erase_if(members, [&](size_t i) { return measured.gram(i, i) > kFarthest; });
  const size_t position = std::ranges::find(members, medoid) - members.begin();
  SymmetricMatrix gram(members.size());
  const auto product = [&](size_t i, size_t j) { return measured.gram(members[i], members[j]); };
  for (size_t i = 0; i < members.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) {
      gram(i, j) = (product(i, j) - product(i, position)) -
                   (product(position, j) - product(position, position));
    }
  }
  return Geometry{std::move(members), std::move(gram), position};
}

std::vector<double> Geometry::PerUpdate(std::span<const double> values, size_t updates) const {
  std::vector<double> all(updates);
  for (size_t i = 0; i < members.size(); ++i) all[members[i]] = values[i];
  return all;
}

std::vector<size_t> NearestFirst(const SymmetricMatrix& distances, size_t i) {
  std::vector<std::pair<double, size_t>> keyed(distances.size());
  for (size_t j = 0; j < keyed.size(); ++j) keyed[j] = {j == i ? -1 : distances(i, j), j};
  std::ranges::sort(keyed);
  std::vector<size_t> order(keyed.size());
  std::ranges::transform(keyed, order.begin(), [](const auto& entry) { return entry.second; });
  return order;
}

}  // namespace fedagg
