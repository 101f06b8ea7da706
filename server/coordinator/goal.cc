#include "server/coordinator/goal.h"

#include <algorithm>
#include <span>

#include "server/coordinator/verdicts.h"

namespace fedagg {
namespace {

// With so many clients in each, two different cohorts are compared as samples of one fleet.
constexpr size_t kMinSampleSize = 5;

// How much better a model is, at least and at most. No finite doubles overflow it.
struct Gain {
  long double least;
  long double most;
};

long double Median(std::vector<long double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double Combine(std::span<const ClientFigure> figures, const RunPlan& plan) {
  std::vector<long double> values;
  long double sum = 0;
  long double examples = 0;
  for (const ClientFigure& figure : figures) {
    values.push_back(figure.value);
    sum += static_cast<long double>(figure.value) * figure.examples;
    examples += figure.examples;
  }
  return static_cast<double>(plan.tolerated > 0 ? Median(std::move(values)) : sum / examples);
}

// Nothing if the two evaluations cannot be compared.
std::optional<Gain> GainOver(double value, const ClientFigures& clients, const Measurement& now,
                             const RunPlan& plan) {
  const auto gain = [&](long double before, long double after) {
    return plan.goal.maximize ? after - before : before - after;
  };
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

  const size_t smaller = std::min(clients.size(), now.clients.size());
  const bool are_samples =
      smaller >= std::max(kMinSampleSize, 2 * plan.tolerated + 1) && 2 * gains.size() < smaller;
  if (smaller == 0 || are_samples)
    return Gain{gain(value, now.pessimistic_value), gain(value, now.value)};
  if (gains.empty()) return std::nullopt;
  if (plan.tolerated == 0) {
    const long double mean = gain(Combine(common_before, plan), Combine(common_now, plan));
    return Gain{mean, mean};
  }
  // The median of the clients' own gains, since a liar can move the median of their values from one
  // site's level to another's. With too few clients for that, all must agree.
  if (gains.size() <= 2 * plan.tolerated)
    return Gain{std::ranges::min(gains), std::ranges::max(gains)};
  const long double median = Median(std::move(gains));
  return Gain{median, median};
}

}  // namespace

std::optional<Measurement> Measure(const RoundRecord& record, const RunPlan& plan) {
  const Goal& goal = plan.goal;
  if (goal.figure.starts_with(kServerFigure) && record.server) {
    const auto value = FindNumber(record.server->metrics, goal.figure.substr(kServerFigure.size()));
    return value ? std::optional(Measurement{*value, *value}) : std::nullopt;
  }
  Measurement measurement{.failures = FailedEvaluations(record).size()};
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
  figures.insert(figures.end(), measurement.failures, absent);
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

Result<Standing> After(Standing standing, uint64_t round, const Measurement& measurement,
                       const RunPlan& plan) {
  if (measurement.failures > measurement.clients.size())
    return Fail("most of its evaluations failed");
  const Best candidate{round, measurement.value};
  if (!standing.best)
    return Standing{candidate, candidate.value, 0, measurement.clients, measurement.clients};

  const auto over_best = GainOver(standing.best->value, standing.best_clients, measurement, plan);
  const auto over_bar = GainOver(*standing.bar, standing.bar_clients, measurement, plan);
  if (!over_best && !over_bar) {
    return Fail(
        "no client evaluated both it and the best model, of round {}; --evaluate-on all prevents "
        "that",
        standing.best->round);
  }
  if (over_best && over_best->least > 0) {
    standing.best = candidate;
    standing.best_clients = measurement.clients;
  }
  if (over_bar && over_bar->least > plan.goal.min_delta) {
    standing.bar = candidate.value;
    standing.bar_clients = measurement.clients;
    standing.stale = 0;
  } else if (over_bar && over_bar->most <= plan.goal.min_delta) {
    ++standing.stale;
  }
  return standing;
}

bool IsComplete(const Progress& progress, const RunPlan& plan) {
  return !progress.unevaluated &&
         (progress.round >= plan.rounds || OutOfPatience(progress.standing, plan.goal));
}

}  // namespace fedagg
