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

// Cohorts of at least this size count as fair samples of the fleet. Smaller cohorts differ from
// each other mostly by chance.
constexpr size_t kMinSampleSize = 5;
constexpr long double kUnbounded = std::numeric_limits<long double>::infinity();

// Lower and upper bounds on how much better a model is. A difference of two finite doubles cannot
// overflow a long double.
struct Gain {
  long double min;
  long double max;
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

// Compares a measurement with an earlier `value`, which was computed from `clients`.
Gain GainOver(double value, const ClientFigures& clients, const Measurement& now,
              const RunPlan& plan) {
  const auto gain = [&](long double before, long double after) {
    return plan.monitored.maximize ? after - before : before - after;
  };
  const auto exactly = [](long double amount) { return Gain{amount, amount}; };
  // A metric that the server computes has no clients. A value saved by version 0.1.0 has no clients
  // either, and is always a mean.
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

  const size_t majority = 2 * plan.tolerated + 1;  // Enough to outvote the faulty clients.
  // A faulty client may have decided the earlier value. It must not stay the best for the whole
  // run.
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
  // Use the median of the clients' own gains. The median of their values is not safe, because a
  // faulty client can move it from one site's level to another's. If there are too few clients for
  // a median, all of them must agree.
  if (gains.size() >= majority) return exactly(Median(std::span(gains)));
  if (gains.empty()) return {-kUnbounded, kUnbounded};
  return {std::ranges::min(gains), std::ranges::max(gains)};
}

// The value to record for a new best model. A client whose evaluation failed keeps its earlier
// value, so that its absence does not look like a gain.
double ValueWithAbsent(const Measurement& now, const ClientFigures& before, const RunPlan& plan) {
  std::vector<ClientFigure> figures = FiguresIn(now.clients);
  for (const std::string& name : now.failed) {
    if (before.contains(name)) figures.push_back(before.at(name));
  }
  return figures.empty() ? now.value : Combine(figures, plan);
}

}  // namespace

std::optional<Measurement> Measure(const RoundRecord& record, const RunPlan& plan) {
  const MonitoredMetric& monitored = plan.monitored;
  if (monitored.figure.starts_with(kServerFigure) && record.server) {
    const auto value =
        FindNumber(record.server->metrics, monitored.figure.substr(kServerFigure.size()));
    return value ? std::optional(Measurement{*value, *value}) : std::nullopt;
  }
  Measurement measurement{};
  for (const Rejection* failure : FailedEvaluations(record))
    measurement.failed.push_back(failure->client);
  std::vector<ClientFigure> figures;
  double examples = 0;
  for (const auto& [name, answer] : record.evaluation.accepted) {
    const auto value =
        monitored.figure == "loss" ? answer.loss : FindNumber(answer.metrics, monitored.figure);
    if (!value || answer.examples == 0) continue;
    figures.push_back({*value, static_cast<double>(answer.examples)});
    measurement.clients[name] = figures.back();
    examples += figures.back().examples;
  }
  if (figures.empty()) return std::nullopt;
  measurement.value = Combine(figures, plan);

  const auto [lowest, highest] = std::ranges::minmax(figures, {}, &ClientFigure::value);
  const ClientFigure absent{(monitored.maximize ? lowest : highest).value,
                            examples / static_cast<double>(figures.size())};
  figures.insert(figures.end(), measurement.failed.size(), absent);
  measurement.pessimistic_value = Combine(figures, plan);
  return measurement;
}

std::vector<std::string> FigureNames(const RoundRecord& record) {
  std::vector<std::string> figures;
  if (record.evaluation.loss) figures.emplace_back("loss");
  for (const auto& [name, mean] : record.evaluation.metrics) figures.push_back(name);
  if (!record.server) return figures;
  for (const auto& [name, value] : record.server->metrics) {
    if (AsNumber(value)) figures.push_back(std::string(kServerFigure) + name);
  }
  return figures;
}

Result<EarlyStoppingState> UpdateEarlyStopping(EarlyStoppingState state, uint64_t round,
                                               const Measurement& measurement,
                                               const RunPlan& plan) {
  if (measurement.failed.size() > measurement.clients.size())
    return Fail("most of its evaluations failed");
  if (!state.best) {
    return EarlyStoppingState{Best{round, measurement.value}, measurement.value, 0,
                              measurement.clients, measurement.clients};
  }
  const Gain over_best = GainOver(state.best->value, state.best_clients, measurement, plan);
  const Gain over_threshold =
      GainOver(*state.threshold, state.threshold_clients, measurement, plan);
  if (over_best.min > 0) {
    state.best = {round, ValueWithAbsent(measurement, state.best_clients, plan)};
    state.best_clients = measurement.clients;
  }
  if (over_threshold.min > plan.monitored.min_delta) {
    state.threshold = ValueWithAbsent(measurement, state.threshold_clients, plan);
    state.threshold_clients = measurement.clients;
    state.evaluations_without_gain = 0;
  } else if (over_threshold.max <= plan.monitored.min_delta) {
    ++state.evaluations_without_gain;
  }
  return state;
}

bool IsComplete(const CoordinatorState& state, const RunPlan& plan) {
  return !state.unevaluated &&
         (state.round >= plan.rounds || OutOfPatience(state.early_stopping, plan.monitored));
}

}  // namespace fedagg
