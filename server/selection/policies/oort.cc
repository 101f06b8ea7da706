// Lai, Zhu, Madhyastha and Chowdhury, "Oort: Efficient Federated Learning via Guided Participant
// Selection", OSDI 2021.

#include <cmath>

#include "server/selection/fit_time_estimates.h"
#include "server/selection/policies.h"
#include "server/selection/smallest.h"

namespace fedagg {
namespace {

constexpr double kFirstExploration = 0.9;
constexpr double kExplorationDecay = 0.98;
constexpr double kMinExploration = 0.2;
constexpr double kUtilityCapQuantile = 0.95;
constexpr double kTargetTimeQuantile = 0.1;
constexpr double kNearTop = 0.95;

struct Scored {
  size_t index;
  double score;
};

double Quantile(const std::vector<double>& values, double share) {
  return NthSmallest(values, static_cast<size_t>(share * static_cast<double>(values.size() - 1)));
}

// Multiplies each score by the sum of two terms: the client's utility, scaled to [0, 1], and a
// bonus that is larger if the client has not been selected for a long time.
void WeighByUtility(std::vector<Scored>& explored, Pool pool, uint64_t round) {
  if (explored.empty()) return;
  std::vector<double> utilities;
  utilities.reserve(explored.size());
  for (const Scored& entry : explored) utilities.push_back(*pool[entry.index]->stats.utility);
  const double min = std::ranges::min(utilities);
  const double cap = Quantile(utilities, kUtilityCapQuantile);
  const double uncertainty = 0.1 * std::log(static_cast<double>(round));
  for (Scored& entry : explored) {
    const ClientStats& stats = pool[entry.index]->stats;
    const double utility = cap > min ? (std::min(*stats.utility, cap) - min) / (cap - min) : 1;
    const auto last = static_cast<double>(std::max<uint64_t>(stats.last_selected, 1));
    entry.score *= utility + std::sqrt(uncertainty / last);
  }
}

// Keeps the `count` best clients, and the clients whose scores are nearly as high.
void KeepNearTop(std::vector<Scored>& scored, size_t count) {
  if (count == 0) return;
  std::vector<double> scores;
  scores.reserve(scored.size());
  for (const Scored& entry : scored) scores.push_back(entry.score);
  const double threshold = kNearTop * NthSmallest(scores, scores.size() - count);
  std::erase_if(scored, [&](const Scored& entry) { return entry.score < threshold; });
}

// Draws `count` clients with probabilities in proportion to their scores. Each client gets an
// exponentially distributed time with its score as the rate, and the shortest times win.
void Draw(const std::vector<Scored>& scored, size_t count, Pool pool, const Random& random,
          std::string_view reason, std::vector<Pick>& picks) {
  std::vector<std::pair<double, size_t>> finish_times;
  finish_times.reserve(scored.size());
  for (size_t i = 0; i < scored.size(); ++i) {
    const double exponential = -std::log1p(-pool[scored[i].index]->RandomFor(random).Uniform(0, 1));
    finish_times.emplace_back(exponential / std::max(scored[i].score, 1e-100), i);
  }
  KeepSmallest(finish_times, count);
  for (const auto& [time, i] : finish_times)
    picks.push_back({pool[scored[i].index], reason, scored[i].score});
}

}  // namespace

std::vector<Pick> PickByOort(Pool pool, size_t count, const SelectionRequest& request) {
  const std::vector<double> times = FitTimeEstimates::Of(pool, count).times;
  const double target =
      std::max(Quantile(times, kTargetTimeQuantile), NthSmallest(times, count - 1));
  std::vector<Scored> explored;
  std::vector<Scored> unexplored;
  for (size_t i = 0; i < pool.size(); ++i) {
    const double speed = std::min(1.0, target / times[i]);
    (pool[i]->stats.utility ? explored : unexplored).push_back({i, speed * speed});
  }
  WeighByUtility(explored, pool, request.round);

  const double exploration = std::max(
      kMinExploration,
      kFirstExploration * std::pow(kExplorationDecay, static_cast<double>(request.round - 1)));
  const size_t wanted =
      request.is_retry ? 0
                       : static_cast<size_t>(std::ceil(exploration * static_cast<double>(count)));
  const size_t known = std::min(explored.size(), count - std::min(wanted, unexplored.size()));
  KeepNearTop(explored, known);

  std::vector<Pick> picks;
  Draw(explored, known, pool, request.random, "of high utility", picks);
  Draw(unexplored, count - known, pool, request.random, "to be explored", picks);
  return picks;
}

}  // namespace fedagg
