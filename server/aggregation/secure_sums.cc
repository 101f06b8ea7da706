#include "server/aggregation/secure_sums.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/log/log.h"
#include "core/secure/masks.h"

namespace fedagg {
namespace {

// A group's update has the name of its first client, and every client of the group shares its fate.
void SpreadOverClients(const std::vector<MaskedGroup>& groups, RoundResult& result) {
  std::map<std::string, const MaskedGroup*> by_name;
  for (const MaskedGroup& group : groups) by_name[group.clients.front()] = &group;
  for (const std::string& name : std::exchange(result.kept, {})) {
    std::ranges::copy(by_name.at(name)->clients, std::back_inserter(result.kept));
  }
  for (const auto& [name, score] : std::exchange(result.scores, {})) {
    for (const std::string& client : by_name.at(name)->clients) result.scores[client] = score;
  }
}

}  // namespace

Result<std::unique_ptr<SecureSums>> SecureSums::Make(RoundAggregator& rounds,
                                                     const FrozenTensors* frozen) {
  const Schema& schema = rounds.global()->schema();
  const bool is_private = rounds.aggregator().runner().privacy() != nullptr;
  std::vector<bool> summed;
  for (size_t i = 0; i < schema.tensors().size(); ++i) {
    const DType dtype = ComponentAt(schema, i);
    summed.push_back(is_private ? IsFloat(dtype) && !rounds.buffers()[i] : !IsOpaque(dtype));
  }
  std::unique_ptr<SecureSums> made(new SecureSums(rounds, summed));
  made->summed_of_whole_ = summed;
  if (frozen != nullptr) {
    made->summed_of_whole_.clear();
    for (size_t i = 0; i < frozen->flags().size(); ++i) {
      const std::optional<size_t> position = frozen->PositionInRest(i);
      made->summed_of_whole_.push_back(position && summed[*position]);
    }
  }
  const std::shared_ptr<const Schema> words = FEDAGG_TRY(made->layout_.ToSchema());
  made->uploads_ = UpdateStore::Make(words, rounds.memory_plan().masked_steps);
  made->sum_store_ = UpdateStore::Make(words, rounds.memory_plan().masked_sums);
  return made;
}

secure::FitTerms SecureSums::terms() const {
  const PrivacyStage* privacy = rounds_.aggregator().runner().privacy();
  return {summed_of_whole_, privacy != nullptr ? std::optional(privacy->clip()) : std::nullopt};
}

void SecureSums::Add(size_t group, const Model& masked) {
  if (status_.ok()) status_ = AddToSum(group, masked);
}

Status SecureSums::AddToSum(size_t group, const Model& masked) {
  std::shared_ptr<Model>& stored = sums_[group];
  const bool is_first = stored == nullptr;
  if (is_first) stored = FEDAGG_TRY(sum_store_->ReserveUpload());
  const Model addend = FEDAGG_TRY(masked.View());
  Model sum = FEDAGG_TRY(stored->View());
  const std::span<uint32_t> words = sum.values<uint32_t>(0);
  if (is_first) {
    std::ranges::copy(addend.values<uint32_t>(0), words.begin());
  } else {
    std::ranges::transform(words, addend.values<uint32_t>(0), words.begin(), std::plus());
  }
  stored->Evict();
  return {};
}

Status SecureSums::Unmask(const MaskedGroup& group, std::string_view model_hash, Model& sum) const {
  const std::span<uint32_t> words = sum.values<uint32_t>(0);
  const std::string context = secure::ContextOf(model_hash, terms(), group.transcript.terms);
  FEDAGG_TRY(secure::RemoveMasks(group.transcript, context, words));
  if (words[layout_.member_count()] == group.clients.size()) return {};
  return Fail("the masks did not cancel, so a client did not follow the protocol");
}

// The members weighed their steps before it was known who would drop out.
double SecureSums::UnitOfMean(const MaskedGroup& group, size_t part) const {
  const secure::GroupTerms& group_terms = group.transcript.terms;
  return secure::UnitOf(terms(), group_terms, part) * (group_terms.total_weight / group.weight);
}

Status SecureSums::AddMean(const MaskedGroup& group, const Model& sum) {
  const UploadTarget target = rounds_.target();
  const Model& global = *rounds_.global();
  Update update{.model = FEDAGG_TRY(target.store->ReserveUpload())};
  Model mean = FEDAGG_TRY(update.model->View());
  for (size_t i = 0; i < global.schema().tensors().size(); ++i) {
    std::ranges::copy(global.tensor(i), mean.tensor(i).begin());
  }
  for (size_t i = 0; const auto& [tensor, first, count] : layout_.parts()) {
    FEDAGG_TRY(secure::AddWordsTo(ComponentAt(global.schema(), tensor), mean.tensor(tensor),
                                  sum.values<uint32_t>(0).subspan(first, count),
                                  UnitOfMean(group, i++))
                   .In(global.schema().Label(tensor)));
  }
  FEDAGG_TRY(target.fixed->Extract(mean));
  FEDAGG_TRY(mean.CheckValues());
  rounds_.Add(group.clients.front(), group.weight, std::move(update));
  return {};
}

// The clients have clipped their own steps, so the sum goes straight to the noise.
RoundOutcome SecureSums::FinishWithNoise(const MaskedGroup& group, const Model& sum) {
  const Schema& schema = rounds_.global()->schema();
  std::vector<ModelRange> trained = SplitByRole(schema, rounds_.buffers());
  std::erase_if(trained, [](const ModelRange& range) { return !range.IsTrained(); });
  const std::span<const uint32_t> words = sum.values<uint32_t>(0);
  const double share_of_cohort =
      group.weight / static_cast<double>(rounds_.aggregator().runner().privacy()->cohort());
  const auto step = [&](const UnroundedVisitor& visit) -> Status {
    std::vector<double> values;
    for (const auto& [tensor, first, count] : layout_.parts()) {
      if (count == 0) continue;
      const size_t offset = schema.extent(tensor).offset;
      const auto range = std::prev(std::ranges::upper_bound(
          trained, offset, {}, [](const ModelRange& each) { return each.segment.offset; }));
      const size_t column = (offset - range->segment.offset) / SizeOf(range->segment.dtype);
      constexpr size_t kWindow = size_t{1} << 19;
      for (size_t done = 0; done < count; done += kWindow) {
        values.resize(std::min(kWindow, count - done));
        secure::DecodeWords(words.subspan(first + done, values.size()),
                            UnitOfMean(group, 0) * share_of_cohort, values);
        FEDAGG_TRY(visit(range - trained.begin(), column + done, values));
      }
    }
    return {};
  };
  const size_t clients = group.clients.size();
  return rounds_.Finish(
      ClippedAggregate{step, clients, std::min<size_t>(words[layout_.unclipped_count()], clients)});
}

RoundOutcome SecureSums::Finish(const std::vector<MaskedGroup>& groups, const Model& sent,
                                std::map<std::string, std::string>& left_out) {
  auto sums = std::exchange(sums_, {});
  if (const Status added = std::exchange(status_, {}); !added.ok()) {
    return {added.error(), rounds_.selector().current()};
  }
  const auto has_dropouts = [](const MaskedGroup& group) {
    return group.transcript.has_dropouts();
  };
  const std::string model_hash =
      std::ranges::any_of(groups, has_dropouts) ? secure::HashOf(sent) : "";
  for (const MaskedGroup& group : groups) {
    const std::shared_ptr<Model> stored = std::move(sums.at(group.number));
    Result<Model> sum = stored->View();
    Status status = sum.ok() ? Unmask(group, model_hash, *sum) : sum.error();
    if (status.ok() && terms().clip) return FinishWithNoise(group, *sum);
    if (status.ok()) status = AddMean(group, *sum);
    if (status.ok()) continue;
    const Error error = std::move(status).In("the secure sum is unusable").error();
    if (groups.size() == 1) return {error, rounds_.selector().current()};
    LogWarning("the bucket of {} is left out: {}", fmt::join(group.clients, ", "), error.message);
    for (const std::string& client : group.clients) left_out[client] = error.message;
  }
  RoundOutcome outcome = rounds_.Finish();
  if (outcome.aggregate.ok()) SpreadOverClients(groups, *outcome.aggregate);
  return outcome;
}

void SecureSums::Discard() {
  sums_.clear();
  status_ = {};
}

}  // namespace fedagg
