// Lai, Zhu, Madhyastha and Chowdhury, "Oort: Efficient Federated Learning via Guided Participant
// Selection", OSDI 2021.

#include <cmath>

#include "server/selection/fit_time_estimates.h"
#include "server/selection/least.h"
#include "server/selection/policies.h"

namespace fedagg {
namespace {

constexpr double kFirstExploration = 0.9;
constexpr double kExplorationDecay = 0.98;
constexpr double kMinExploration = 0.2;
constexpr double kUtilityCap = 0.95;  // A quantile, as is the next.
constexpr double kTargetTime = 0.1;
constexpr double kNearTop = 0.95;

struct Scored {
  size_t index;
  double score;
};

double Quantile(const std::vector<double>& values, double share) {
  return NthLeast(values, static_cast<size_t>(share * static_cast<double>(values.size() - 1)));
}

// Multiplies each score by the client's utility, from 0 to 1, plus a bonus for having been left
// out.
void WeighByUtility(std::vector<Scored>& explored, Pool pool, uint64_t round) {
  if (explored.empty()) return;
  std::vector<double> utilities;
  utilities.reserve(explored.size());
  for (const Scored& one : explored) utilities.push_back(*pool[one.index]->track.utility);
  const double least = std::ranges::min(utilities);
  const double cap = Quantile(utilities, kUtilityCap);
  const double doubt = 0.1 * std::log(static_cast<double>(round));
  for (Scored& one : explored) {
    const ClientStats& track = pool[one.index]->track;
    const double utility =
        cap > least ? (std::min(*track.utility, cap) - least) / (cap - least) : 1;
    const auto last = static_cast<double>(std::max<uint64_t>(track.last_selected, 1));
    one.score *= utility + std::sqrt(doubt / last);
  }
}

void KeepNearTop(std::vector<Scored>& scored, size_t count) {
  if (count == 0) return;
  std::vector<double> scores;
  scores.reserve(scored.size());
  for (const Scored& one : scored) scores.push_back(one.score);
  const double bar = kNearTop * NthLeast(scores, scores.size() - count);
  std::erase_if(scored, [&](const Scored& one) { return one.score < bar; });
}

// In proportion to score: each runs an exponential race at that rate.
void Draw(const std::vector<Scored>& scored, size_t count, Pool pool, const Random& random,
          std::string_view reason, std::vector<Pick>& picks) {
  std::vector<std::pair<double, size_t>> race;
  race.reserve(scored.size());
  for (size_t i = 0; i < scored.size(); ++i) {
    const double luck = -std::log1p(-pool[scored[i].index]->Lot(random).Uniform(0, 1));
    race.emplace_back(luck / std::max(scored[i].score, 1e-100), i);
  }
  KeepLeast(race, count);
  for (const auto& [time, i] : race)
    picks.push_back({pool[scored[i].index], reason, scored[i].score});
}

}  // namespace

std::vector<Pick> PickByOort(Pool pool, size_t count, const SelectionRequest& occasion) {
  const std::vector<double> times = FitTimeEstimates::Of(pool, count).times;
  const double target = std::max(Quantile(times, kTargetTime), NthLeast(times, count - 1));
  std::vector<Scored> explored;
  std::vector<Scored> unexplored;
  for (size_t i = 0; i < pool.size(); ++i) {
    const double speed = std::min(1.0, target / times[i]);
    (pool[i]->track.utility ? explored : unexplored).push_back({i, speed * speed});
  }
  WeighByUtility(explored, pool, occasion.round);

  const double exploration = std::max(
      kMinExploration,
      kFirstExploration * std::pow(kExplorationDecay, static_cast<double>(occasion.round - 1)));
  const size_t wanted =
      occasion.is_retry ? 0
                        : static_cast<size_t>(std::ceil(exploration * static_cast<double>(count)));
  const size_t known = std::min(explored.size(), count - std::min(wanted, unexplored.size()));
  KeepNearTop(explored, known);

  std::vector<Pick> picks;
  Draw(explored, known, pool, occasion.random, "of high utility", picks);
  Draw(unexplored, count - known, pool, occasion.random, "to be explored", picks);
  return picks;
}

}  // namespace fedagg
