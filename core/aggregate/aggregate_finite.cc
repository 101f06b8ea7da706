#include "core/aggregate/aggregate_finite.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/aggregate/finite_check.h"
#include "core/aggregate/prepared_round.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

// Checks the values that no primitive would report as invalid: bools, and the updates that have
// almost no weight. Returns true if all of them are valid.
Result<bool> HasNoHiddenFault(const RawRound& round, Accelerator* accelerator) {
  const double heaviest = std::ranges::max(round.updates, {}, &RawUpdate::weight).weight;
  const bool has_bools = std::ranges::any_of(round.schema.tensors(), [](const TensorSpec& tensor) {
    return tensor.type.dtype == DType::kBool;
  });
  for (const RawUpdate& update : round.updates) {
    // Its share of a mean may round to zero.
    const bool unread = update.weight <= 1e-200 * heaviest;
    if (!unread && !has_bools) continue;
    TensorData hidden = update.tensors;
    for (size_t i = 0; !unread && i < hidden.size(); ++i) {
      if (round.schema.tensors()[i].type.dtype != DType::kBool) hidden[i] = nullptr;
    }
    if (FEDAGG_TRY(FindInvalidValue(round.schema, hidden, accelerator))) return false;
  }
  return true;
}

using Faults = std::map<size_t, std::string>;

Result<Faults> FindFaults(const PreparedRound& prepared, Accelerator* accelerator) {
  const RawRound& round = prepared.round();
  Faults faults = prepared.faults();
  for (size_t i = 0; i < round.updates.size(); ++i) {
    const auto fault =
        FEDAGG_TRY(FindInvalidValue(round.schema, round.updates[i].tensors, accelerator));
    if (fault) faults.try_emplace(i, fault->message);
  }
  return faults;
}

Status CheckRound(const Pipeline& pipeline, const RawRound& round) {
  FEDAGG_TRY(pipeline.CheckCount(round.updates.size()));
  for (const RawUpdate& update : round.updates) {
    if (std::isfinite(update.weight) && update.weight >= 0) continue;
    return Fail("update {} has the weight {}, but weights must be finite and not negative",
                update.name, update.weight);
  }
  if (!pipeline.MeasuresSteps() || !round.reference.empty() || round.are_steps) return {};
  return Fail(
      "{} needs a reference: the previous model, from which it measures each step, or 'zero' if "
      "the updates are steps already",
      pipeline.Describe());
}

// One attempt at a round, with a subset of its updates.
struct Attempt {
  Result<std::vector<bool>> ChooseBuffers(const RawUpdate& first) const {
    const RawRound& round = prepared.round();
    if (!round.buffers.empty()) return round.buffers;
    const TensorData& model = round.reference.empty() ? first.tensors : round.reference;
    return runner.pipeline().ChooseBuffers(round.schema, prepared.ReaderOf(model));
  }

  Result<FilteredResult> Run(std::span<const size_t> chosen, bool checked) const {
    const RawRound& round = prepared.round();
    FEDAGG_TRY(runner.pipeline().CheckCount(chosen.size()));
    std::vector<bool> buffers = FEDAGG_TRY(ChooseBuffers(round.updates[chosen.front()]));
    Batch batch{.checked = checked, .explain = round.explain};
    for (const size_t i : chosen) {
      batch.weights.push_back(round.updates[i].weight);
      batch.names.push_back(round.updates[i].name);
    }
    TensorData addresses;
    addresses.reserve(out.size() * chosen.size());
    for (size_t t = 0; t < out.size(); ++t) {
      const DType dtype = ComponentAt(round.schema, t);
      const size_t columns = round.schema.extent(t).size / SizeOf(dtype);
      if (columns == 0) continue;
      for (const size_t i : chosen) addresses.push_back(round.updates[i].tensors[t]);
      const Rows rows{dtype, std::span(addresses).last(chosen.size()), columns};
      const std::byte* reference = round.reference.empty() ? nullptr : round.reference[t];
      batch.blocks.push_back({rows, out[t], reference, buffers[t], round.on_device[t]});
    }
    RuleScores ranking = FEDAGG_TRY(runner.Propose(batch));
    if (const auto fault = FEDAGG_TRY(FindInvalidResultValue(
            round.schema, TensorData(out.begin(), out.end()), runner.backend().accelerator()))) {
      return checked ? runner.Overflowed(*fault) : *fault;
    }
    FEDAGG_TRY(prepared.RestoreInfinities(chosen, runner.pipeline(), out));
    runner.Commit();

    for (size_t& kept : ranking.kept) kept = chosen[kept];
    if (!ranking.scores.empty()) {
      std::vector scores(round.updates.size(), std::numeric_limits<double>::quiet_NaN());
      for (size_t k = 0; k < chosen.size(); ++k) scores[chosen[k]] = ranking.scores[k];
      ranking.scores = std::move(scores);
    }
    return FilteredResult{{}, std::move(ranking), std::move(buffers)};
  }

  PipelineRunner& runner;
  PreparedRound& prepared;
  std::span<std::byte* const> out;
};

}  // namespace

Result<FilteredResult> AggregateFinite(PipelineRunner& runner, const RawRound& round,
                                       std::span<std::byte* const> out) {
  FEDAGG_TRY(CheckRound(runner.pipeline(), round));
  Accelerator* const accelerator = runner.backend().accelerator();
  PreparedRound prepared = FEDAGG_TRY(PreparedRound::Make(round, runner.backend()));
  const Attempt attempt{runner, prepared, out};

  std::vector<size_t> chosen = Indices(round.updates.size());
  if (prepared.faults().empty() && FEDAGG_TRY(HasNoHiddenFault(prepared.round(), accelerator))) {
    auto filtered = attempt.Run(chosen, false);
    if (filtered.ok() || filtered.error().code == ErrorCode::kHookFailed) return filtered;
    if (accelerator != nullptr)
      accelerator->TakeDeviceError();  // A permanent fault will show again.
  }

  Faults faults = FEDAGG_TRY(FindFaults(prepared, accelerator));
  // An infinity that comes from the updates would have no noise.
  const bool may_share_infinities = round.reference.empty() && !runner.pipeline().privacy;
  if (may_share_infinities && 2 * faults.size() > round.updates.size()) {
    FEDAGG_TRY(prepared.SetAsideSharedInfinities());
    faults = FEDAGG_TRY(FindFaults(prepared, accelerator));
  }
  std::erase_if(chosen, [&](size_t i) { return faults.contains(i); });
  Result<FilteredResult> filtered = attempt.Run(chosen, true);
  if (filtered.ok()) filtered->left_out = faults;
  if (filtered.ok() || faults.empty()) return filtered;
  const auto& [first, reason] = *faults.begin();
  return Fail("{}, after leaving out {} that cannot be used, first update {}: {}",
              filtered.error().message, faults.size(), round.updates[first].name, reason);
}

}  // namespace fedagg
