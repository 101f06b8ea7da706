#include <algorithm>

#include "core/aggregate/geometry.h"
#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

// Computes Krum's scores among the updates that have not been removed.
class KrumScorer {
 public:
  explicit KrumScorer(const SymmetricMatrix& distances)
      : remaining_(Indices(distances.size())), neighbors_(distances.size()) {
    for (const size_t i : remaining_) {
      for (const size_t j : NearestFirst(distances, i)) {
        if (j != i) neighbors_[i].push_back({j, distances(i, j)});
      }
    }
  }

  std::span<const size_t> remaining() const { return remaining_; }

  // Returns a score for each remaining update. Distances are summed from the nearest to the
  // farthest, so that updates with the same distances tie exactly.
  std::vector<double> Scores(size_t neighbors) const {
    std::vector<double> scores;
    for (const size_t i : remaining_) {
      double& score = scores.emplace_back();
      for (const Neighbor& near : std::span(neighbors_[i]).first(neighbors)) score += near.distance;
    }
    return scores;
  }

  void Remove(size_t update) {
    std::erase(remaining_, update);
    for (const size_t i : remaining_) {
      neighbors_[i].erase(std::ranges::find(neighbors_[i], update, &Neighbor::update));
    }
  }

 private:
  struct Neighbor {
    size_t update;
    double distance;
  };

  std::vector<size_t> remaining_;
  std::vector<std::vector<Neighbor>> neighbors_;
};

struct Krum {
  size_t byzantine;
  std::optional<size_t> neighbors;  // By default n - f - 2.
  std::optional<size_t> keep;       // By default n - f.
  bool weighted;

  Result<RuleScores> operator()(const Updates& updates) const {
    const size_t n = updates.count();
    const KrumScorer scorer(FEDAGG_TRY(MeasureDistances(updates)));
    RuleScores ranking{Indices(n), scorer.Scores(neighbors.value_or(n - byzantine - 2))};
    std::ranges::stable_sort(ranking.kept, {}, [&](size_t i) { return ranking.scores[i]; });
    ranking.kept.resize(keep.value_or(n - byzantine));

    std::vector<double> weights(n);
    for (const size_t i : ranking.kept) weights[i] = weighted ? updates.weights()[i] : 1;
    FEDAGG_TRY(updates.WriteWeightedMean(weights));
    return ranking;
  }
};

Result<Rule> KrumRule(StageContext& context, std::optional<size_t> keep, bool weighted) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  const auto neighbors = FEDAGG_TRY(context.options.Count("neighbors"));
  std::string description = context.Describe();
  if (neighbors) description += fmt::format(", neighbors={}", *neighbors);
  if (keep > 1U) description += fmt::format(", keep={}", *keep);
  // Keeping more than n - f updates could keep a faulty update.
  const size_t min_updates = std::max({2 * f + 3, neighbors.value_or(0) + 1, keep.value_or(0) + f});
  return Rule{std::move(description), min_updates, kMaxPairwiseUpdates,
              Krum{f, neighbors, keep, weighted}};
}

Result<RuleScores> Bulyan(const Updates& updates, size_t f) {
  const size_t n = updates.count();
  KrumScorer scorer(FEDAGG_TRY(MeasureDistances(updates)));
  RuleScores ranking{.scores = scorer.Scores(n - f - 2)};
  for (size_t left = n; left > 2 * f; --left) {
    const std::vector scores = scorer.Scores(std::min(std::max(left, f + 3) - f - 2, left - 1));
    ranking.kept.push_back(scorer.remaining()[std::ranges::min_element(scores) - scores.begin()]);
    scorer.Remove(ranking.kept.back());
  }
  FEDAGG_TRY(updates.WriteOrderedMean(ranking.kept, {Window::kNearestMedian, n - 4 * f}));
  return ranking;
}

}  // namespace

Result<Rule> MakeKrum(StageContext& context) { return KrumRule(context, 1, false); }

Result<Rule> MakeMultiKrum(StageContext& context) {
  const auto keep = FEDAGG_TRY(context.options.Count("keep"));
  const bool weighted = FEDAGG_TRY(context.options.Switch("weighted"));
  return KrumRule(context, keep, weighted);
}

Result<Rule> MakeBulyan(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return Rule{context.Describe(), 4 * f + 3, kMaxPairwiseUpdates,
              [=](const Updates& updates) { return Bulyan(updates, f); }};
}

}  // namespace fedagg
