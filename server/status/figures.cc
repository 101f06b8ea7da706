#include "server/status/figures.h"

#include "server/observe/report.h"

namespace fedagg {

std::string FigureName(TaskKind task, const std::string& metric) {
  if (task == TaskKind::kFit) return "fit." + metric;
  return metric == kLossFigure ? "metrics." + metric : metric;
}

std::map<std::string, double> FiguresIn(const RoundRecord& record, size_t limit) {
  std::map<std::string, double> figures;
  if (record.evaluation.loss) figures[kLossFigure] = *record.evaluation.loss;
  for (const auto& [name, value] : WithShortestNames(record.evaluation.metrics, limit)) {
    figures.emplace(FigureName(TaskKind::kEvaluate, name), value);
  }
  for (const auto& [name, value] : WithShortestNames(record.fit.metrics, limit)) {
    figures.emplace(FigureName(TaskKind::kFit, name), value);
  }
  if (record.server) figures.merge(WithShortestNames(ServerFigures(*record.server), limit));
  return figures;
}

}  // namespace fedagg
