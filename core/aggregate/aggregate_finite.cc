#include "core/aggregate/aggregate_finite.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/aggregate/finite_check.h"
#include "core/aggregate/prepared_round.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

// Whether all is well with what no primitive would reveal.
Result<bool> HasNoHiddenFault(const RawRound& round, Accelerator* accelerator) {
  const double heaviest = std::ranges::max(round.updates, {}, &RawUpdate::weight).weight;
  const bool has_bools = std::ranges::any_of(round.schema.tensors(), [](const TensorSpec& tensor) {
    return tensor.type.dtype == DType::kBool;
  });
  for (const RawUpdate& update : round.updates) {
    const bool unread = update.weight <= 1e-200 * heaviest;  // Its share may round to zero.
    if (!unread && !has_bools) continue;
    TensorData hidden = update.tensors;
    for (size_t i = 0; !unread && i < hidden.size(); ++i) {
      if (round.schema.tensors()[i].type.dtype != DType::kBool) hidden[i] = nullptr;
    }
    if (FEDAGG_TRY(Inspect(round.schema, hidden, accelerator))) return false;
  }
  return true;
}

using Faults = std::map<size_t, std::string>;

Result<Faults> FindFaults(const PreparedRound& prepared, Accelerator* accelerator) {
  const RawRound& round = prepared.round();
  Faults faults = prepared.faults();
  for (size_t i = 0; i < round.updates.size(); ++i) {
    const auto fault = FEDAGG_TRY(Inspect(round.schema, round.updates[i].tensors, accelerator));
    if (fault) faults.try_emplace(i, fault->message);
  }
  return faults;
}

Status CheckRound(const Pipeline& method, const RawRound& round) {
  FEDAGG_TRY(method.CheckCount(round.updates.size()));
  for (const RawUpdate& update : round.updates) {
    if (std::isfinite(update.weight) && update.weight >= 0) continue;
    return Fail("update {} has the weight {}, but weights must be finite and not negative",
                update.name, update.weight);
  }
  if (!method.MeasuresSteps() || !round.reference.empty() || round.are_steps) return {};
  return Fail(
      "{} needs a reference: the previous model, from which it measures each step, or 'zero' if "
      "the updates are steps already",
      method.Describe());
}

// One try at a round, with some of its updates.
struct Attempt {
  Result<std::vector<bool>> ChooseBuffers(const RawUpdate& first) const {
    const RawRound& round = prepared.round();
    if (!round.buffers.empty()) return round.buffers;
    const TensorData& model = round.reference.empty() ? first.tensors : round.reference;
    return aggregation.method().ChooseBuffers(round.schema, prepared.ReaderOf(model));
  }

  Result<FilteredResult> Run(std::span<const size_t> chosen, bool checked) const {
    const RawRound& round = prepared.round();
    FEDAGG_TRY(aggregation.method().CheckCount(chosen.size()));
    std::vector<bool> buffers = FEDAGG_TRY(ChooseBuffers(round.updates[chosen.front()]));
    Batch batch{.checked = checked, .explain = round.explain};
    for (const size_t i : chosen) {
      batch.weights.push_back(round.updates[i].weight);
      batch.names.push_back(round.updates[i].name);
    }
    TensorData addresses;
    addresses.reserve(out.size() * chosen.size());
    for (size_t t = 0; t < out.size(); ++t) {
      const DType dtype = ComponentOf(round.schema.tensors()[t].type.dtype);
      const size_t columns = round.schema.extent(t).size / SizeOf(dtype);
      if (columns == 0) continue;
      for (const size_t i : chosen) addresses.push_back(round.updates[i].tensors[t]);
      const Rows rows{dtype, std::span(addresses).last(chosen.size()), columns};
      const std::byte* reference = round.reference.empty() ? nullptr : round.reference[t];
      batch.blocks.push_back({rows, out[t], reference, buffers[t], round.on_device[t]});
    }
    RuleScores verdict = FEDAGG_TRY(aggregation.Propose(batch));
    if (const auto fault =
            FEDAGG_TRY(InspectResult(round.schema, TensorData(out.begin(), out.end()),
                                     aggregation.backend().accelerator()))) {
      return checked ? aggregation.Overflowed(*fault) : *fault;
    }
    FEDAGG_TRY(prepared.RestoreInfinities(chosen, aggregation.method(), out));
    aggregation.Commit();

    for (size_t& kept : verdict.kept) kept = chosen[kept];
    if (!verdict.scores.empty()) {
      std::vector scores(round.updates.size(), std::numeric_limits<double>::quiet_NaN());
      for (size_t k = 0; k < chosen.size(); ++k) scores[chosen[k]] = verdict.scores[k];
      verdict.scores = std::move(scores);
    }
    return FilteredResult{{}, std::move(verdict), std::move(buffers)};
  }

  PipelineRunner& aggregation;
  PreparedRound& prepared;
  std::span<std::byte* const> out;
};

}  // namespace

Result<FilteredResult> AggregateFinite(PipelineRunner& aggregation, const RawRound& round,
                                       std::span<std::byte* const> out) {
  FEDAGG_TRY(CheckRound(aggregation.method(), round));
  Accelerator* const accelerator = aggregation.backend().accelerator();
  PreparedRound prepared = FEDAGG_TRY(PreparedRound::Make(round, aggregation.backend()));
  const Attempt attempt{aggregation, prepared, out};

  std::vector<size_t> chosen = Indices(round.updates.size());
  if (prepared.faults().empty() && FEDAGG_TRY(HasNoHiddenFault(prepared.round(), accelerator))) {
    if (auto screened = attempt.Run(chosen, false); screened.ok()) return screened;
    if (accelerator != nullptr) accelerator->TakeTrouble();  // If it lasts, it shows again.
  }

  Faults faults = FEDAGG_TRY(FindFaults(prepared, accelerator));
  if (round.reference.empty() && 2 * faults.size() > round.updates.size()) {
    FEDAGG_TRY(prepared.SetAsideSharedInfinities());
    faults = FEDAGG_TRY(FindFaults(prepared, accelerator));
  }
  std::erase_if(chosen, [&](size_t i) { return faults.contains(i); });
  Result<FilteredResult> screened = attempt.Run(chosen, true);
  if (screened.ok()) screened->left_out = faults;
  if (screened.ok() || faults.empty()) return screened;
  const auto& [first, reason] = *faults.begin();
  return Fail("{}, after leaving out {} that cannot be used, first update {}: {}",
              screened.error().message, faults.size(), round.updates[first].name, reason);
}

}  // namespace fedagg
