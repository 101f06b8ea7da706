#include "server/status/client_curves.h"

#include <algorithm>
#include <cmath>

#include "server/selection/smallest.h"
#include "server/status/figures.h"

namespace fedagg {

void ClientCurves::Add(const RoundRecord& record, size_t index) {
  if (record.failure) return;
  ChooseHighLossClients(record.evaluation);
  AddResults(TaskKind::kEvaluate, record.evaluation, record.round, index);
  AddResults(TaskKind::kFit, record.fit, record.round, index);
}

// Short names are preferred, as for the means: `accuracy` before `accuracy_class_7`.
void ClientCurves::ChooseMetrics(const TaskResults& results, std::set<std::string>& chosen) {
  std::vector<std::string> names;
  names.reserve(results.metrics.size());
  for (const auto& [name, mean] : results.metrics) names.push_back(name);
  std::ranges::stable_sort(names, {}, [](const std::string& name) { return name.size(); });
  for (const std::string& name : names) {
    if (chosen.size() < kMaxMetrics) chosen.insert(name);
    has_left_out_metrics_ |= !chosen.contains(name);
  }
}

void ClientCurves::ChooseHighLossClients(const TaskResults& evaluation) {
  std::vector<double> losses;
  for (const auto& [name, result] : evaluation.accepted) {
    if (result.loss) losses.push_back(*result.loss);
  }
  if (losses.empty()) return;
  const double median = NthSmallest(losses, (losses.size() - 1) / 2);
  if (median <= 0) return;
  for (const auto& [name, result] : evaluation.accepted) {
    if (!result.loss || Admit(name) || *result.loss < kHighLossFactor * median) continue;
    if (high_loss_clients_.size() < kMaxHighLossClients) high_loss_clients_.insert(name);
  }
}

void ClientCurves::AddResults(TaskKind task, const TaskResults& results, uint64_t round,
                              size_t index) {
  std::set<std::string>& metrics = metrics_[task];
  ChooseMetrics(results, metrics);
  for (const auto& [client, result] : results.accepted) {
    std::map<std::string, double> figures;
    if (result.loss && std::isfinite(*result.loss)) figures.emplace(kLossFigure, *result.loss);
    for (const std::string& metric : metrics) {
      if (const auto value = FindNumber(result.metrics, metric)) {
        figures.emplace(FigureName(task, metric), *value);
      }
    }
    if (figures.empty()) continue;
    if (!Admit(client)) {
      has_left_out_clients_ = true;
      continue;
    }
    for (const auto& [name, value] : figures) curves_[name][client].Add({round, value, index});
  }
}

bool ClientCurves::Admit(const std::string& client) {
  if (first_clients_.size() < kMaxFirstClients) first_clients_.insert(client);
  return first_clients_.contains(client) || high_loss_clients_.contains(client);
}

}  // namespace fedagg
