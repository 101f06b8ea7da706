#include <algorithm>

#include "core/aggregate/geometry.h"
#include "core/aggregate/rules/rules.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

// Krum's scores among the updates that have not been taken out.
class Scoreboard {
 public:
  explicit Scoreboard(const SymmetricMatrix& distances)
      : remaining_(Indices(distances.size())), neighbors_(distances.size()) {
    for (const size_t i : remaining_) {
      for (const size_t j : NearestFirst(distances, i)) {
        if (j != i) neighbors_[i].push_back({j, distances(i, j)});
      }
    }
  }

  std::span<const size_t> remaining() const { return remaining_; }

  // One for each that remains. Summed from the nearest up, so that the same distances tie exactly.
  std::vector<double> Scores(size_t neighbors) const {
    std::vector<double> scores;
    for (const size_t i : remaining_) {
      double& score = scores.emplace_back();
      for (const Neighbor& near : std::span(neighbors_[i]).first(neighbors)) score += near.distance;
    }
    return scores;
  }

  void TakeOut(size_t update) {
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
    const Scoreboard board(FEDAGG_TRY(MeasureDistances(updates)));
    RuleScores verdict{Indices(n), board.Scores(neighbors.value_or(n - byzantine - 2))};
    std::ranges::stable_sort(verdict.kept, {}, [&](size_t i) { return verdict.scores[i]; });
    verdict.kept.resize(keep.value_or(n - byzantine));

    std::vector<double> weights(n);
    for (const size_t i : verdict.kept) weights[i] = weighted ? updates.weights()[i] : 1;
    FEDAGG_TRY(updates.WriteWeightedMean(weights));
    return verdict;
  }
};

Result<Rule> KrumRule(RuleContext& context, std::optional<size_t> keep, bool weighted) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  const auto neighbors = FEDAGG_TRY(context.options.Count("neighbors"));
  std::string description = context.Describe();
  if (neighbors) description += fmt::format(", neighbors={}", *neighbors);
  if (keep > 1U) description += fmt::format(", keep={}", *keep);
  // Keeping more than n - f would keep a faulty update.
  const size_t least = std::max({2 * f + 3, neighbors.value_or(0) + 1, keep.value_or(0) + f});
  return Rule{std::move(description), least, kMaxPairwiseUpdates,
              Krum{f, neighbors, keep, weighted}};
}

Result<RuleScores> Bulyan(const Updates& updates, size_t f) {
  const size_t n = updates.count();
  Scoreboard board(FEDAGG_TRY(MeasureDistances(updates)));
  RuleScores verdict{.scores = board.Scores(n - f - 2)};
  for (size_t left = n; left > 2 * f; --left) {
    const std::vector scores = board.Scores(std::min(std::max(left, f + 3) - f - 2, left - 1));
    verdict.kept.push_back(board.remaining()[std::ranges::min_element(scores) - scores.begin()]);
    board.TakeOut(verdict.kept.back());
  }
  FEDAGG_TRY(updates.WriteOrderedMean(verdict.kept, {Window::kNearestMedian, n - 4 * f}));
  return verdict;
}

}  // namespace

Result<Rule> MakeKrum(RuleContext& context) { return KrumRule(context, 1, false); }

Result<Rule> MakeMultiKrum(RuleContext& context) {
  const auto keep = FEDAGG_TRY(context.options.Count("keep"));
  const bool weighted = FEDAGG_TRY(context.options.Switch("weighted"));
  return KrumRule(context, keep, weighted);
}

Result<Rule> MakeBulyan(RuleContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return Rule{context.Describe(), 4 * f + 3, kMaxPairwiseUpdates,
              [=](const Updates& updates) { return Bulyan(updates, f); }};
}

}  // namespace fedagg
