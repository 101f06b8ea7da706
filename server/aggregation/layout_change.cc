#include "server/aggregation/layout_change.h"

#include <algorithm>

#include "core/tensor/values.h"
#include "core/update/convert.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

using Proposed = std::map<std::string, ProposedUpdate>;

Result<Model> InLayout(const std::shared_ptr<const Schema>& layout, const Model& model) {
  const std::vector<size_t> places =
      FEDAGG_TRY(MatchTensors(*layout, model.schema(), [](DType old, DType now) {
        return old == now || NeedsConversion(old, now) || IsFloatForInteger(now, old);
      }));
  Model converted = FEDAGG_TRY(Model::Allocate(layout));
  for (size_t i = 0; i < places.size(); ++i) {
    const DType from = ComponentOf(model.schema().tensors()[i].type.dtype);
    const DType to = ComponentOf(layout->tensors()[places[i]].type.dtype);
    const std::span<std::byte> out = converted.tensor(places[i]);
    if (from == to) {
      std::ranges::copy(model.tensor(i), out.begin());
    } else if (IsFloat(from)) {
      FEDAGG_TRY(ConvertFloats(from, model.tensor(i), to, out));
    } else {
      const std::vector<double> numbers = LoadNumbers(from, model.tensor(i));
      FEDAGG_TRY(ConvertFloats(DType::kF64, std::as_bytes(std::span(numbers)), to, out));
    }
  }
  return converted;
}

Result<LayoutChange> RunRound(const AggregationSetup& setup, const Pipeline& method,
                              const Model& start, const std::vector<bool>& buffers,
                              const Proposed& updates) {
  auto aggregator = FEDAGG_TRY(RoundAggregator::Make(setup, method, start, buffers));
  for (const auto& [client, proposed] : updates) {
    auto update =
        Upload(aggregator->target(), *proposed.update.model).In("the update of " + client);
    if (!update.ok()) return LayoutChange{{update.error(), aggregator->dispatcher().backend()}};
    aggregator->Add(client, proposed.weight, *std::move(update));
  }
  RoundOutcome round = aggregator->Finish(start);
  return LayoutChange{std::move(round), std::move(aggregator)};
}

// The clients were sent nothing, or only placeholders, to take a step from. So clipping measures
// from the median of the updates, and the optimiser starts in the next round.
Result<LayoutChange> RunWithoutStart(const AggregationSetup& setup, const Model& sample,
                                     const Proposed& updates) {
  const auto buffers = FEDAGG_TRY(setup.method.ChooseBuffers(sample.schema(), ReaderOf(sample)));
  SealedModel median;
  if (setup.method.MeasuresSteps()) {
    Pipeline method = FEDAGG_TRY(Pipeline::Make({.rule = "median"}));
    method.rule.least_updates = 1;
    LayoutChange change = FEDAGG_TRY(RunRound(setup, method, sample, buffers, updates));
    if (!change.round.aggregate.ok()) return change;
    median = change.round.aggregate->model;
  }
  Pipeline method = setup.method;
  method.optimizer.reset();
  LayoutChange change =
      FEDAGG_TRY(RunRound(setup, method, median != nullptr ? *median : sample, buffers, updates));
  if (!change.round.aggregate.ok() || !setup.method.optimizer) return change;
  change.aggregator = FEDAGG_TRY(
      RoundAggregator::Make(setup, setup.method, *change.round.aggregate->model, buffers));
  FEDAGG_TRY(change.aggregator->dispatcher().Resume(1));
  FEDAGG_TRY(FillWithInitialState(setup.method, change.aggregator->dispatcher().Carried()));
  return change;
}

}  // namespace

Result<LayoutChange> ChangeLayout(const AggregationSetup& setup, const Model& global,
                                  const std::vector<bool>& buffers, const Proposed& updates) {
  std::vector<const ModelSummary*> summaries;
  for (const auto& [client, proposed] : updates) summaries.push_back(proposed.update.summary.get());
  const auto layout = FEDAGG_TRY(CommonLayout(summaries));
  if (HasOnlyIntegers(global.schema())) {
    const Model first = FEDAGG_TRY(updates.begin()->second.update.model->View());
    const Model sample = FEDAGG_TRY(InLayout(layout, first));
    return RunWithoutStart(setup, sample, updates);
  }

  // Integers beside floats were counters, and stay statistics.
  std::vector<bool> statistics = buffers;
  const auto tensors = global.schema().tensors();
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsInteger(tensors[i].type.dtype)) statistics[i] = true;
  }
  return RunRound(setup, setup.method, FEDAGG_TRY(InLayout(layout, global)), statistics, updates);
}

}  // namespace fedagg
