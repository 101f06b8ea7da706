#include "server/selection/fit_time_estimates.h"

#include "server/selection/smallest.h"

namespace fedagg {
namespace {

constexpr double kMinSeconds = 1e-6;
constexpr double kMaxLoss = 1e30;

// Oort is defined with the first key. Most clients report only one of the other keys.
double LossIn(const ScalarMap& metrics) {
  for (const char* key : {"train_loss_rms", "train_loss", "loss"}) {
    if (const auto loss = FindNumber(metrics, key)) return std::min(std::abs(*loss), kMaxLoss);
  }
  return 1;
}

}  // namespace

FitTimeEstimates FitTimeEstimates::Of(Pool pool, size_t places) {
  // The work of a fit is its seconds at a speed of 1. Use the median work, so that a few false
  // claims about hardware do not matter.
  std::vector<double> work;
  FitTimeEstimates estimates;
  for (const Candidate* candidate : pool) {
    if (!candidate->stats.seconds) continue;
    estimates.in_seconds = true;
    work.push_back(std::max(*candidate->stats.seconds, kMinSeconds) *
                   candidate->estimated_speed.value_or(0));
  }
  std::erase(work, 0);
  std::optional<double> median_work;
  if (!work.empty()) median_work = NthSmallest(work, work.size() / 2);
  if (!estimates.in_seconds) median_work = 1;

  estimates.times.reserve(pool.size());
  for (const Candidate* candidate : pool) {
    const auto& seconds = candidate->stats.seconds;
    const auto& speed = candidate->estimated_speed;
    estimates.times.push_back(seconds                ? std::max(*seconds, kMinSeconds)
                              : speed && median_work ? *median_work / *speed
                                                     : 0);
  }
  std::vector<double> known = estimates.times;
  if (std::erase(known, 0) == 0) return estimates;
  std::ranges::replace(estimates.times, 0, known.empty() ? 1 : NthSmallest(known, places - 1));
  return estimates;
}

void UpdateStats(ClientStats& stats, double seconds, int64_t examples, const ScalarMap& metrics) {
  stats.seconds = (stats.seconds.value_or(seconds) + seconds) / 2;
  stats.utility = static_cast<double>(examples) * LossIn(metrics);
}

}  // namespace fedagg
