#include "server/coordinator/task_results.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "core/math/averages.h"

namespace fedagg {
namespace {

using ListsByLength = std::map<size_t, std::vector<std::pair<const Numbers*, int64_t>>>;

Numbers MeanOfCommonestLength(const ListsByLength& by_length) {
  const auto& [length, lists] = *std::ranges::max_element(
      by_length, {}, [](const auto& entry) { return entry.second.size(); });
  Numbers means;
  for (size_t i = 0; i < length; ++i) {
    WeightedMean mean;
    for (const auto& [list, examples] : lists) {
      if (std::isfinite((*list)[i])) mean.Add((*list)[i], examples);
    }
    means.push_back(mean.value().value_or(NAN));
  }
  return means;
}

}  // namespace

TaskEnd EndOfUnusable(const Answer& answer) {
  if (std::holds_alternative<NotImplemented>(answer)) return TaskEnd::kUnimplemented;
  const auto* error = std::get_if<Error>(&answer);
  const bool failed = error != nullptr && error->code == ErrorCode::kTaskFailed;
  return failed ? TaskEnd::kFailed : TaskEnd::kInvalid;
}

std::string WhyUnusable(TaskKind kind, const Answer& answer) {
  if (const auto* error = std::get_if<Error>(&answer)) return error->message;
  return fmt::format("{} is not implemented", NameOf(kind));
}

Result<ClientResult> ValidateAnswer(TaskKind kind, const Answer& answer, double seconds) {
  // Flower's clients get a sync as an evaluation. The result of that evaluation does not matter.
  if (kind == TaskKind::kSync && !std::holds_alternative<Error>(answer)) {
    return ClientResult{.seconds = seconds};
  }
  const auto* response = std::get_if<TaskResponse>(&answer);
  if (response == nullptr) return Error{WhyUnusable(kind, answer)};
  if (response->examples < 0) return Fail("num_examples is negative: {}", response->examples);
  if (response->examples > kMaxExamples) {
    return Fail("num_examples is over the limit of 2^53: {}", response->examples);
  }
  if (kind == TaskKind::kEvaluate && response->loss) {
    if (std::isnan(*response->loss)) return Fail("the loss is NaN");
    if (std::isinf(*response->loss)) return Fail("the loss is infinite");
  }
  return ClientResult{response->examples, response->loss, response->values, seconds, {},
                      response->codec};
}

bool HasExamples(const TaskResults& results) {
  return std::ranges::any_of(results.accepted,
                             [](const auto& entry) { return entry.second.examples > 0; });
}

void FinishResults(TaskResults& results) {
  std::ranges::stable_sort(results.rejected, {}, &Rejection::client);
  WeightedMean loss;
  std::map<std::string, WeightedMean> metrics;
  std::map<std::string, ListsByLength> lists;
  for (const auto& [client, result] : results.accepted) {
    if (result.loss) loss.Add(*result.loss, result.examples);
    for (const auto& [key, value] : result.metrics) {
      if (const auto number = AsNumber(value)) metrics[key].Add(*number, result.examples);
      if (const auto* list = std::get_if<Numbers>(&value); list != nullptr && result.examples > 0) {
        lists[key][list->size()].emplace_back(list, result.examples);
      }
    }
  }
  results.loss = loss.value();
  for (const auto& [key, mean] : metrics) {
    if (const auto value = mean.value()) results.metrics[key] = *value;
  }
  for (const auto& [key, by_length] : lists) {
    if (!results.metrics.contains(key)) results.lists[key] = MeanOfCommonestLength(by_length);
  }
}

void RevokeUpdate(RoundRecord& record, const std::string& name, TaskEnd end, std::string reason) {
  std::ranges::find(record.timeline | std::views::reverse, name, &TaskSpan::client)->end = end;
  record.fit.accepted.erase(name);
  record.fit.rejected.push_back({name, std::move(reason)});
}

void ApplyOutcome(RuleOutcome outcome, RoundRecord& record) {
  for (auto& [name, reason] : std::exchange(outcome.left_out, {})) {
    const double rest = 1 - record.fit.accepted.at(name).share.value_or(0);
    RevokeUpdate(record, name, TaskEnd::kInvalid, std::move(reason));
    for (auto& [other, result] : record.fit.accepted) {
      if (result.share && rest > 0) *result.share /= rest;
    }
  }
  record.rule = std::move(outcome);
}

double WeightOf(const ClientResult& result, double weight_cap) {
  return result.discount * std::min(static_cast<double>(result.examples), weight_cap);
}

void ComputeShares(TaskResults& results, double weight_cap) {
  double total = 0;
  for (const auto& [client, result] : results.accepted) total += WeightOf(result, weight_cap);
  for (auto& [client, result] : results.accepted)
    result.share = WeightOf(result, weight_cap) / total;
}

}  // namespace fedagg
