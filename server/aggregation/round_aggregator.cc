#include "server/aggregation/round_aggregator.h"

#include <algorithm>

#include "core/aggregate/paging.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

// Taking updates faster than they are folded would only cost memory.
constexpr size_t kFoldBacklogBytes = size_t{64} << 20;
// A wait for memory that is longer than this is for a slow client, and not for the folding.
constexpr Duration kFoldPatience = std::chrono::seconds(2);

// What the server holds besides updates: the model and the next, and the method's sum and state.
size_t BytesBesidesUpdates(const Pipeline& method, const Schema& schema) {
  size_t bytes = (method.rule.uses_last_step ? 4 : 2) * schema.byte_size();
  for (const auto& [dtype, offset, columns] : schema.segments()) {
    if (!IsFloat(dtype)) continue;
    if (method.IsLinear()) bytes += columns * sizeof(double);
    if (!method.optimizer) continue;
    const size_t copies = method.optimizer->settings.kind == StepKind::kMomentum ? 2 : 4;
    bytes += copies * columns * SizeOf(RealOf(dtype));
  }
  return bytes;
}

Status CheckFitsMemory(const AggregationSetup& setup, const Pipeline& method,
                       const Schema& schema) {
  if (!setup.budget || !setup.budget->limit) return {};
  const MemoryLimit& limit = *setup.budget->limit;
  const size_t program_bytes = limit.bytes - limit.usable_bytes;
  const size_t needed = program_bytes + BytesBesidesUpdates(method, schema);
  if (needed <= limit.bytes) return {};
  return Fail(
      "out of memory: with a model of {}, {} needs {} before any update, which is over {}; allow "
      "more, or give --memory-budget to try anyway",
      FormatSize(schema.byte_size()), method.DescribeWithOptimizer(), FormatSize(needed),
      limit.Describe());
}

Paging PagingFor(const AggregationSetup& setup) {
  Paging paging{.always = setup.deterministic};
  // A default budget differs between machines, so it must not decide how sums are cut.
  if (setup.budget && !setup.budget->limit) {
    paging.window_bytes = std::min(paging.window_bytes, setup.budget->paging_window());
  }
  return paging;
}

StoreLimits LimitsFor(const AggregationSetup& setup, const Pipeline& method, const Schema& schema) {
  StoreLimits limits{.spill_folder = setup.spill_folder, .on_no_room = setup.on_no_room};
  if (method.IsLinear()) {
    limits.upload_bytes = std::max(kFoldBacklogBytes, schema.byte_size());
    if (!setup.deterministic) limits.patience = kFoldPatience;
  }
  if (setup.budget) {
    size_t slots = setup.budget->slots(BytesBesidesUpdates(method, schema), schema.byte_size(),
                                       setup.expected_updates);
    // A default budget has counted the next model, which takes the place of the last update.
    if (setup.budget->limit && method.IsLinear()) slots = std::max(slots, schema.byte_size());
    limits.upload_bytes = std::min(limits.upload_bytes, slots);
  }
  return limits;
}

}  // namespace

Result<std::unique_ptr<RoundAggregator>> RoundAggregator::Make(const AggregationSetup& setup,
                                                               Pipeline method, const Model& model,
                                                               std::vector<bool> buffers) {
  FEDAGG_TRY(CheckFitsMemory(setup, method, model.schema()));
  std::unique_ptr<RoundAggregator> made(new RoundAggregator());
  made->store_ = UpdateStore::Make(model.shared_schema(), LimitsFor(setup, method, model.schema()));
  made->fixed_ = std::make_shared<FixedValues>(FixedValues::Of(model));

  const auto paged = [&](const std::unique_ptr<Backend>& backend) {
    return backend != nullptr ? Paged(*backend, made->store_, PagingFor(setup)) : nullptr;
  };
  made->paged_ = {paged(setup.backends.cpu), paged(setup.backends.gpu), setup.backends.why};
  made->dispatcher_ = FEDAGG_TRY(BackendSelector::Make(
      method, made->paged_, made->store_, setup.expected_updates, setup.estimate, buffers));
  made->folds_by_name_ = setup.deterministic && method.IsLinear();
  made->method_ = std::move(method);
  made->buffers_ = std::move(buffers);
  return made;
}

void RoundAggregator::Add(const std::string& client, double weight, Update update) {
  if (fixed_->has_infinities())
    at_infinities_[client] = {std::move(update.replaced), method_.Capped(weight)};
  if (!folds_by_name_) return Dispatch(client, weight, update.model);
  waiting_.emplace(client, Waiting{weight, std::move(update.model)});
}

void RoundAggregator::Dispatch(const std::string& client, double weight,
                               const SealedModel& update) {
  dispatcher_->Add(client, weight, update);
  update->Evict();
}

RoundOutcome RoundAggregator::Finish(const Model& global) {
  for (; !waiting_.empty(); waiting_.erase(waiting_.begin())) {
    const auto& [client, waiting] = *waiting_.begin();
    Dispatch(client, waiting.weight, waiting.update);
  }
  return fixed_->has_infinities() ? FinishAroundInfinities(global) : dispatcher_->Finish(global);
}

// Both models are copied: clients may still be reading the one, and a device may mirror the other.
RoundOutcome RoundAggregator::FinishAroundInfinities(const Model& global) {
  std::vector<FixedValues::Weighted> updates;
  for (auto& [client, update] : std::exchange(at_infinities_, {}))
    updates.push_back(std::move(update));
  Result<Model> copy = global.Copy();
  if (!copy.ok()) {
    dispatcher_->Discard();
    return {copy.error(), dispatcher_->backend()};
  }
  FEDAGG_CHECK(fixed_->Extract(*copy).ok());
  RoundOutcome done = dispatcher_->Finish(*copy);
  if (!done.aggregate.ok()) return done;

  for (size_t i = 0; i < global.schema().tensors().size(); ++i) {
    std::ranges::copy(done.aggregate->model->tensor(i), copy->tensor(i).begin());
  }
  // A mean or a median of values of one dtype always fits that dtype.
  FEDAGG_CHECK(fixed_->Restore(updates, method_.StatisticForBuffers(), *copy).ok());
  const bool kept_infinities =
      std::ranges::all_of(updates, [](const auto& update) { return update.replaced.empty(); });
  if (!kept_infinities) fixed_ = std::make_shared<FixedValues>(FixedValues::Of(*copy));
  done.aggregate->model = std::make_shared<const Model>(*std::move(copy));
  return done;
}

void RoundAggregator::Discard() {
  waiting_.clear();
  at_infinities_.clear();
  dispatcher_->Discard();
}

}  // namespace fedagg
