#include "server/coordinator/task_results.h"

#include <algorithm>
#include <cmath>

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

Result<ClientResult> Examine(TaskKind kind, const Answer& answer, double seconds) {
  // Flower's clients get the model as one to evaluate, and what they make of that does not matter.
  if (kind == TaskKind::kSync && !std::holds_alternative<Error>(answer)) {
    return ClientResult{.seconds = seconds};
  }
  const auto* report = std::get_if<TaskResponse>(&answer);
  if (report == nullptr) return Error{WhyUnusable(kind, answer)};
  if (report->examples < 0) return Fail("num_examples is negative: {}", report->examples);
  if (report->examples > kMaxExamples) {
    return Fail("num_examples is over the limit of 2^53: {}", report->examples);
  }
  if (kind == TaskKind::kEvaluate) {
    if (!report->loss) return Fail("the loss is missing");
    if (std::isnan(*report->loss)) return Fail("the loss is NaN");
    if (std::isinf(*report->loss)) return Fail("the loss is infinite");
  }
  return ClientResult{report->examples, report->loss, report->values, seconds};
}

bool HasExamples(const TaskResults& tally) {
  return std::ranges::any_of(tally.accepted,
                             [](const auto& one) { return one.second.examples > 0; });
}

void Complete(TaskResults& tally) {
  std::ranges::stable_sort(tally.rejected, {}, &Rejection::client);
  WeightedMean loss;
  std::map<std::string, WeightedMean> metrics;
  std::map<std::string, ListsByLength> lists;
  for (const auto& [client, contribution] : tally.accepted) {
    if (contribution.loss) loss.Add(*contribution.loss, contribution.examples);
    for (const auto& [key, value] : contribution.metrics) {
      if (const auto number = AsNumber(value)) metrics[key].Add(*number, contribution.examples);
      if (const auto* list = std::get_if<Numbers>(&value);
          list != nullptr && contribution.examples > 0) {
        lists[key][list->size()].emplace_back(list, contribution.examples);
      }
    }
  }
  tally.loss = loss.value();
  for (const auto& [key, mean] : metrics) {
    if (const auto value = mean.value()) tally.metrics[key] = *value;
  }
  for (const auto& [key, by_length] : lists) {
    if (!tally.metrics.contains(key)) tally.lists[key] = MeanOfCommonestLength(by_length);
  }
}

void NoteShares(TaskResults& tally, double weight_cap) {
  const auto weight = [&](const ClientResult& one) {
    return std::min(static_cast<double>(one.examples), weight_cap);
  };
  double total = 0;
  for (const auto& [client, contribution] : tally.accepted) total += weight(contribution);
  for (auto& [client, contribution] : tally.accepted)
    contribution.share = weight(contribution) / total;
}

}  // namespace fedagg
