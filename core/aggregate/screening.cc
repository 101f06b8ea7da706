#include "core/aggregate/screening.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/aggregate/inspection.h"
#include "core/base/indices.h"

namespace fedagg {
namespace {

// Whether all is well with what no primitive would reveal.
Result<bool> HasNoHiddenFault(const RawRound& round, Accelerator* accelerator) {
  const double heaviest = std::ranges::max(round.updates, {}, &RawUpdate::weight).weight;
  for (const RawUpdate& update : round.updates) {
    const bool unread = update.weight <= 1e-200 * heaviest;  // Its share may round to zero.
    TensorData hidden = update.tensors;
    for (size_t i = 0; !unread && i < hidden.size(); ++i) {
      if (round.schema.tensors()[i].type.dtype != DType::kBool) hidden[i] = nullptr;
    }
    if (FEDAGG_TRY(Inspect(round.schema, hidden, accelerator))) return false;
  }
  return true;
}

Result<std::vector<Screened::LeftOut>> FindFaults(const RawRound& round, Accelerator* accelerator) {
  std::vector<Screened::LeftOut> faults;
  for (size_t i = 0; i < round.updates.size(); ++i) {
    const auto fault = FEDAGG_TRY(Inspect(round.schema, round.updates[i].tensors, accelerator));
    if (fault) faults.push_back({i, fault->message});
  }
  return faults;
}

// One try at a round, with some of its updates.
struct Attempt {
  Result<Verdict> Run(std::span<const size_t> chosen, bool checked) const {
    Batch batch{.checked = checked, .explain = round.explain};
    for (const size_t i : chosen) {
      batch.weights.push_back(round.updates[i].weight);
      batch.names.push_back(round.updates[i].name);
    }
    std::vector<TensorData> rows(out.size());
    for (size_t t = 0; t < out.size(); ++t) {
      const DType dtype = round.schema.tensors()[t].type.dtype;
      const size_t columns = round.schema.extent(t).size / SizeOf(dtype);
      if (columns == 0) continue;
      for (const size_t i : chosen) rows[t].push_back(round.updates[i].tensors[t]);
      const std::byte* reference = round.reference.empty() ? nullptr : round.reference[t];
      batch.blocks.push_back({{dtype, rows[t], columns}, out[t], reference, buffers[t]});
    }
    Verdict verdict = FEDAGG_TRY(aggregation.Propose(batch));
    FEDAGG_TRY(RequireUsable(Inspect(round.schema, TensorData(out.begin(), out.end()),
                                     aggregation.backend().accelerator()),
                             "the aggregate overflowed"));
    aggregation.Commit();

    for (size_t& kept : verdict.kept) kept = chosen[kept];
    if (!verdict.scores.empty()) {
      std::vector scores(round.updates.size(), std::numeric_limits<double>::quiet_NaN());
      for (size_t k = 0; k < chosen.size(); ++k) scores[chosen[k]] = verdict.scores[k];
      verdict.scores = std::move(scores);
    }
    return verdict;
  }

  Aggregation& aggregation;
  const RawRound& round;
  std::span<std::byte* const> out;
  std::vector<bool> buffers;
};

}  // namespace

Result<Screened> ScreenAndAggregate(Aggregation& aggregation, const RawRound& round,
                                    std::span<std::byte* const> out) {
  const Method& method = aggregation.method();
  FEDAGG_TRY(method.CheckCount(round.updates.size()));
  for (const RawUpdate& update : round.updates) {
    if (std::isfinite(update.weight) && update.weight >= 0) continue;
    return Fail("update {} has the weight {}, but weights must be finite and not negative",
                update.name, update.weight);
  }
  Accelerator* const accelerator = aggregation.backend().accelerator();
  FEDAGG_TRY(RequireUsable(Inspect(round.schema, round.reference, accelerator), "the reference"));
  const Attempt attempt{aggregation, round, out,
                        FEDAGG_TRY(FindBuffers(method.buffers, round.schema, round.ordered))};

  std::vector<size_t> chosen = Indices(round.updates.size());
  if (FEDAGG_TRY(HasNoHiddenFault(round, accelerator))) {
    if (auto verdict = attempt.Run(chosen, false); verdict.ok()) {
      return Screened{{}, *std::move(verdict)};
    }
    if (accelerator != nullptr) accelerator->TakeTrouble();  // If it lasts, it shows again.
  }

  std::vector<Screened::LeftOut> faults = FEDAGG_TRY(FindFaults(round, accelerator));
  std::erase_if(chosen, [&](size_t i) {
    return std::ranges::binary_search(faults, i, {}, &Screened::LeftOut::update);
  });
  Result<Verdict> verdict = attempt.Run(chosen, true);
  if (verdict.ok()) return Screened{std::move(faults), *std::move(verdict)};
  if (faults.empty()) return verdict.error();
  return Fail("{}, after leaving out {} that cannot be used, first update {}: {}",
              verdict.error().message, faults.size(), round.updates[faults.front().update].name,
              faults.front().reason);
}

}  // namespace fedagg
