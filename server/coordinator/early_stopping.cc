#include "server/coordinator/early_stopping.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <span>

#include "core/math/averages.h"
#include "server/coordinator/round_queries.h"

namespace fedagg {
namespace {

// Cohorts of so many clients are fair samples of one fleet. Smaller ones differ mostly by chance.
constexpr size_t kMinSampleSize = 5;
constexpr long double kUnbounded = std::numeric_limits<long double>::infinity();

// How much better a model is, at least and at most. No finite doubles overflow it.
struct Gain {
  long double least;
  long double most;
};

double MeanOf(std::span<const ClientFigure> figures) {
  WeightedMean mean;
  for (const ClientFigure& figure : figures) mean.Add(figure.value, figure.examples);
  return mean.value().value_or(NAN);
}

double Combine(std::span<const ClientFigure> figures, const RunPlan& plan) {
  if (plan.tolerated == 0) return MeanOf(figures);
  std::vector<double> values;
  for (const ClientFigure& figure : figures) values.push_back(figure.value);
  return Median(std::span(values));
}

std::vector<ClientFigure> FiguresIn(const ClientFigures& clients) {
  const auto figures = clients | std::views::values;
  return {figures.begin(), figures.end()};
}

// How a measurement compares with an earlier `value`, which `clients` made up.
Gain GainOver(double value, const ClientFigures& clients, const Measurement& now,
              const RunPlan& plan) {
  const auto gain = [&](long double before, long double after) {
    return plan.goal.maximize ? after - before : before - after;
  };
  const auto exactly = [](long double amount) { return Gain{amount, amount}; };
  // A figure of the server's has no clients. Nor has one from version 0.1.0, which is their mean.
  if (now.clients.empty()) return exactly(gain(value, now.value));
  if (clients.empty()) return exactly(gain(value, MeanOf(FiguresIn(now.clients))));

  std::vector<ClientFigure> common_before;
  std::vector<ClientFigure> common_now;
  std::vector<long double> gains;
  for (const auto& [name, figure] : now.clients) {
    const auto earlier = clients.find(name);
    if (earlier == clients.end()) continue;
    common_before.push_back(earlier->second);
    common_now.push_back(figure);
    gains.push_back(gain(earlier->second.value, figure.value));
  }

  const size_t majority = 2 * plan.tolerated + 1;  // So many clients outvote the faulty ones.
  // An earlier figure that a liar may have decided must not stand for the rest of the run.
  if (clients.size() < majority && now.clients.size() >= majority) {
    return exactly(gains.size() > plan.tolerated ? std::ranges::max(gains) : kUnbounded);
  }
  const size_t smaller = std::min(clients.size(), now.clients.size());
  const bool are_samples = smaller >= std::max(kMinSampleSize, majority);
  if (smaller >= majority &&
      (gains.size() <= plan.tolerated || (are_samples && 2 * gains.size() < smaller))) {
    return {gain(value, now.pessimistic_value), are_samples ? gain(value, now.value) : kUnbounded};
  }
  if (plan.tolerated == 0) return exactly(gain(MeanOf(common_before), MeanOf(common_now)));
  // The median of the clients' own gains, since a liar can move the median of their values from one
  // site's level to another's. With too few clients for that, all must agree.
  if (gains.size() >= majority) return exactly(Median(std::span(gains)));
  if (gains.empty()) return {-kUnbounded, kUnbounded};
  return {std::ranges::min(gains), std::ranges::max(gains)};
}

// The value to record for a new best model. A client whose evaluation failed keeps its last figure,
// so that its absence does not show as a gain.
double ValueWithAbsent(const Measurement& now, const ClientFigures& before, const RunPlan& plan) {
  std::vector<ClientFigure> figures = FiguresIn(now.clients);
  for (const std::string& name : now.failed) {
    if (before.contains(name)) figures.push_back(before.at(name));
  }
  return figures.empty() ? now.value : Combine(figures, plan);
}

}  // namespace

std::optional<Measurement> Measure(const RoundRecord& record, const RunPlan& plan) {
  const MonitoredMetric& goal = plan.goal;
  if (goal.figure.starts_with(kServerFigure) && record.server) {
    const auto value = FindNumber(record.server->metrics, goal.figure.substr(kServerFigure.size()));
    return value ? std::optional(Measurement{*value, *value}) : std::nullopt;
  }
  Measurement measurement{};
  for (const Rejection* failure : FailedEvaluations(record))
    measurement.failed.push_back(failure->client);
  std::vector<ClientFigure> figures;
  double examples = 0;
  for (const auto& [name, answer] : record.evaluation.accepted) {
    const auto value =
        goal.figure == "loss" ? answer.loss : FindNumber(answer.metrics, goal.figure);
    if (!value || answer.examples == 0) continue;
    figures.push_back({*value, static_cast<double>(answer.examples)});
    measurement.clients[name] = figures.back();
    examples += figures.back().examples;
  }
  if (figures.empty()) return std::nullopt;
  measurement.value = Combine(figures, plan);

  const auto [lowest, highest] = std::ranges::minmax(figures, {}, &ClientFigure::value);
  const ClientFigure absent{(goal.maximize ? lowest : highest).value,
                            examples / static_cast<double>(figures.size())};
  figures.insert(figures.end(), measurement.failed.size(), absent);
  measurement.pessimistic_value = Combine(figures, plan);
  return measurement;
}

std::vector<std::string> FiguresOf(const RoundRecord& record) {
  std::vector<std::string> figures;
  if (record.evaluation.loss) figures.emplace_back("loss");
  for (const auto& [name, mean] : record.evaluation.metrics) figures.push_back(name);
  if (!record.server) return figures;
  for (const auto& [name, value] : record.server->metrics) {
    if (AsNumber(value)) figures.push_back(std::string(kServerFigure) + name);
  }
  return figures;
}

Result<EarlyStoppingState> After(EarlyStoppingState standing, uint64_t round,
                                 const Measurement& measurement, const RunPlan& plan) {
  if (measurement.failed.size() > measurement.clients.size())
    return Fail("most of its evaluations failed");
  if (!standing.best) {
    return EarlyStoppingState{Best{round, measurement.value}, measurement.value, 0,
                              measurement.clients, measurement.clients};
  }
  const Gain over_best = GainOver(standing.best->value, standing.best_clients, measurement, plan);
  const Gain over_bar = GainOver(*standing.bar, standing.bar_clients, measurement, plan);
  if (over_best.least > 0) {
    standing.best = {round, ValueWithAbsent(measurement, standing.best_clients, plan)};
    standing.best_clients = measurement.clients;
  }
  if (over_bar.least > plan.goal.min_delta) {
    standing.bar = ValueWithAbsent(measurement, standing.bar_clients, plan);
    standing.bar_clients = measurement.clients;
    standing.stale = 0;
  } else if (over_bar.most <= plan.goal.min_delta) {
    ++standing.stale;
  }
  return standing;
}

bool IsComplete(const CoordinatorState& progress, const RunPlan& plan) {
  return !progress.unevaluated &&
         (progress.round >= plan.rounds || OutOfPatience(progress.standing, plan.goal));
}

}  // namespace fedagg
