#include "core/aggregate/rules/krum.h"

#include <algorithm>
#include <numeric>

#include "core/aggregate/rules/mean.h"

namespace fedagg {
namespace {

// Summed in ascending order, so that updates with the same distances tie exactly.
std::vector<double> KrumScores(const DistanceMatrix& distances, size_t neighbors) {
  std::vector<double> scores;
  std::vector<double> row(distances.size());
  for (size_t i = 0; i < distances.size(); ++i) {
    for (size_t j = 0; j < row.size(); ++j) row[j] = distances(i, j);
    std::ranges::sort(row);
    const auto nearest = std::span(row).subspan(1, neighbors);  // The first is itself.
    scores.push_back(std::accumulate(nearest.begin(), nearest.end(), 0.0));
  }
  return scores;
}

struct KrumParameters {
  std::string name;
  size_t byzantine;
  std::optional<size_t> neighbors;  // By default n - f - 2.
  std::optional<size_t> keep;       // By default n - f.
  bool weighted = false;
};

class Krum final : public Rule {
 public:
  explicit Krum(KrumParameters parameters) : with_(std::move(parameters)) {}

  std::string Describe() const override {
    std::string text = fmt::format("{} with f={}", with_.name, with_.byzantine);
    if (with_.neighbors) text += fmt::format(", neighbors={}", *with_.neighbors);
    if (with_.keep > 1U) text += fmt::format(", keep={}", *with_.keep);
    return text;
  }

  // Keeping more than n - f would keep a faulty update.
  size_t MinimumUpdates() const override {
    return std::max({2 * with_.byzantine + 3, with_.neighbors.value_or(0) + 1,
                     with_.keep.value_or(0) + with_.byzantine});
  }

 private:
  Result<Verdict> ApplyToFloats(Backend& backend, const Batch& batch) const override {
    const size_t n = batch.count();
    DistanceMatrix distances(n);
    for (const Block& block : batch.blocks) FEDAGG_TRY(backend.Distances(block.rows, distances));

    Verdict verdict{std::vector<size_t>(n),
                    KrumScores(distances, with_.neighbors.value_or(n - with_.byzantine - 2))};
    std::iota(verdict.kept.begin(), verdict.kept.end(), 0);
    std::ranges::stable_sort(verdict.kept, {}, [&](size_t i) { return verdict.scores[i]; });
    verdict.kept.resize(with_.keep.value_or(n - with_.byzantine));

    std::vector<double> weights(n, 0.0);
    for (const size_t i : verdict.kept) weights[i] = with_.weighted ? batch.weights[i] : 1.0;
    FEDAGG_TRY(WeightedMean(backend, batch, std::move(weights)));
    return verdict;
  }

  KrumParameters with_;
};

Result<KrumParameters> SharedParameters(RuleOptions& options) {
  const size_t byzantine = FEDAGG_TRY(options.RequiredByzantine());
  const auto neighbors = FEDAGG_TRY(options.Count("neighbors"));
  return KrumParameters{options.rule(), byzantine, neighbors};
}

}  // namespace

Result<std::unique_ptr<Rule>> MakeKrum(RuleOptions& options) {
  KrumParameters parameters = FEDAGG_TRY(SharedParameters(options));
  parameters.keep = 1;
  return std::make_unique<Krum>(std::move(parameters));
}

Result<std::unique_ptr<Rule>> MakeMultiKrum(RuleOptions& options) {
  KrumParameters parameters = FEDAGG_TRY(SharedParameters(options));
  parameters.keep = FEDAGG_TRY(options.Count("keep"));
  parameters.weighted = FEDAGG_TRY(options.Switch("weighted"));
  return std::make_unique<Krum>(std::move(parameters));
}

}  // namespace fedagg
