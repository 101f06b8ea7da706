#include "server/coordinator/goal.h"

namespace fedagg {

std::optional<double> FigureOf(const RoundRecord& record, const Goal& goal) {
  if (goal.figure == "loss") return record.evaluation.loss;
  if (goal.figure.starts_with(kServerFigure) && record.server) {
    return FindNumber(record.server->metrics, goal.figure.substr(kServerFigure.size()));
  }
  const auto metric = record.evaluation.metrics.find(goal.figure);
  if (metric == record.evaluation.metrics.end()) return std::nullopt;
  return metric->second;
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

Standing After(Standing standing, uint64_t round, double value, const Goal& goal) {
  const auto gain = [&](double before) { return goal.maximize ? value - before : before - value; };
  if (!standing.best || gain(standing.best->value) > 0) standing.best = {round, value};
  if (!standing.bar || gain(*standing.bar) > goal.min_delta) {
    standing.bar = value;
    standing.stale = 0;
  } else {
    ++standing.stale;
  }
  return standing;
}

bool IsComplete(const Progress& progress, const RunPlan& plan) {
  return !progress.unevaluated &&
         (progress.round >= plan.rounds || OutOfPatience(progress.standing, plan.goal));
}

}  // namespace fedagg
