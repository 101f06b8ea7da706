#include "server/selection/fit_time_estimates.h"

#include "server/selection/least.h"

namespace fedagg {
namespace {

constexpr double kMinSeconds = 1e-6;
constexpr double kMaxLoss = 1e30;

// Oort wants the first. The others are what most clients have.
double LossIn(const ScalarMap& metrics) {
  for (const char* key : {"train_loss_rms", "train_loss", "loss"}) {
    if (const auto loss = FindNumber(metrics, key)) return std::min(std::abs(*loss), kMaxLoss);
  }
  return 1;
}

}  // namespace

FitTimeEstimates FitTimeEstimates::Of(Pool pool, size_t places) {
  // Seconds at a pace of 1. Their median is proof against a few false claims.
  std::vector<double> work;
  FitTimeEstimates forecast;
  for (const Candidate* one : pool) {
    if (!one->track.seconds) continue;
    forecast.in_seconds = true;
    work.push_back(std::max(*one->track.seconds, kMinSeconds) * one->pace.value_or(0));
  }
  std::erase(work, 0);
  std::optional<double> usual_work;
  if (!work.empty()) usual_work = NthLeast(work, work.size() / 2);
  if (!forecast.in_seconds) usual_work = 1;

  forecast.times.reserve(pool.size());
  for (const Candidate* one : pool) {
    const auto& pace = one->pace;
    forecast.times.push_back(one->track.seconds   ? std::max(*one->track.seconds, kMinSeconds)
                             : pace && usual_work ? *usual_work / *pace
                                                  : 0);
  }
  std::vector<double> known = forecast.times;
  if (std::erase(known, 0) == 0) return forecast;
  std::ranges::replace(forecast.times, 0, known.empty() ? 1 : NthLeast(known, places - 1));
  return forecast;
}

void Learn(ClientStats& track, double seconds, int64_t examples, const ScalarMap& metrics) {
  track.seconds = (track.seconds.value_or(seconds) + seconds) / 2;
  track.utility = static_cast<double>(examples) * LossIn(metrics);
}

}  // namespace fedagg
