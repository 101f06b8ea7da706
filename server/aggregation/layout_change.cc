#include "server/aggregation/layout_change.h"

#include <algorithm>

#include "core/tensor/values.h"
#include "core/update/convert.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

using Proposed = std::map<std::string, ProposedUpdate>;

Result<SealedModel> ConvertToLayout(const std::shared_ptr<const Schema>& layout,
                                    const Model& model) {
  const std::vector<size_t> positions =
      FEDAGG_TRY(MatchTensors(*layout, model.schema(), [](DType old, DType now) {
        return old == now || NeedsConversion(old, now) || IsFloatForInteger(now, old);
      }));
  Model converted = FEDAGG_TRY(Model::Allocate(layout));
  for (size_t i = 0; i < positions.size(); ++i) {
    const DType from = ComponentOf(model.schema().tensors()[i].type.dtype);
    const DType to = ComponentOf(layout->tensors()[positions[i]].type.dtype);
    const std::span<std::byte> out = converted.tensor(positions[i]);
    if (from == to) {
      std::ranges::copy(model.tensor(i), out.begin());
    } else if (IsFloat(from)) {
      FEDAGG_TRY(ConvertFloats(from, model.tensor(i), to, out));
    } else {
      const std::vector<double> numbers = LoadNumbers(from, model.tensor(i));
      FEDAGG_TRY(ConvertFloats(DType::kF64, std::as_bytes(std::span(numbers)), to, out));
    }
  }
  return std::make_shared<const Model>(std::move(converted));
}

Result<LayoutChange> RunRound(const AggregationSetup& setup, const Pipeline& pipeline,
                              SealedModel start, const std::vector<bool>& buffers,
                              const Proposed& updates) {
  auto rounds = FEDAGG_TRY(RoundAggregator::Make(setup, pipeline, std::move(start), buffers));
  for (const auto& [client, proposed] : updates) {
    auto update = Upload(rounds->target(), *proposed.update.model).In("the update of " + client);
    if (!update.ok()) return LayoutChange{{update.error(), rounds->selector().preferred()}};
    rounds->Add(client, proposed.weight, *std::move(update));
  }
  RoundOutcome round = rounds->Finish();
  return LayoutChange{std::move(round), std::move(rounds)};
}

// The clients were sent no model, or only placeholders, so their updates are not steps from a
// global model. Clipping therefore measures from the median of the updates, and the optimiser
// starts in the next round. `start` is any model in the new layout.
Result<LayoutChange> RunWithoutStart(const AggregationSetup& setup, SealedModel start,
                                     const Proposed& updates) {
  const auto buffers = FEDAGG_TRY(setup.pipeline.ChooseBuffers(start->schema(), ReaderOf(*start)));
  if (setup.pipeline.MeasuresSteps()) {
    Pipeline median = FEDAGG_TRY(Pipeline::Make({.rule = "median"}));
    median.rule.min_updates = 1;
    LayoutChange change = FEDAGG_TRY(RunRound(setup, median, start, buffers, updates));
    if (!change.round.aggregate.ok()) return change;
    start = change.round.aggregate->model;
  }
  Pipeline without_optimizer = setup.pipeline;
  without_optimizer.optimizer.reset();
  LayoutChange change =
      FEDAGG_TRY(RunRound(setup, without_optimizer, std::move(start), buffers, updates));
  if (!change.round.aggregate.ok() || !setup.pipeline.optimizer) return change;
  change.rounds = FEDAGG_TRY(
      RoundAggregator::Make(setup, setup.pipeline, change.round.aggregate->model, buffers));
  FEDAGG_TRY(change.rounds->aggregator().Resume(1));
  FEDAGG_TRY(change.rounds->aggregator().runner().ResetState());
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
    return RunWithoutStart(setup, FEDAGG_TRY(ConvertToLayout(layout, first)), updates);
  }

  // In a model that also has floats, the integers were counters. They stay statistics as floats.
  std::vector<bool> statistics = buffers;
  const auto tensors = global.schema().tensors();
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsInteger(tensors[i].type.dtype)) statistics[i] = true;
  }
  return RunRound(setup, setup.pipeline, FEDAGG_TRY(ConvertToLayout(layout, global)), statistics,
                  updates);
}

}  // namespace fedagg
