#include "server/runtime/committer.h"

#include <algorithm>
#include <utility>

#include "core/aggregate/paging.h"
#include "core/tensor/digest.h"

namespace fedagg {
namespace {

// Taking updates faster than they are folded would only cost memory.
constexpr size_t kFoldBacklogBytes = size_t{64} << 20;
// A wait for memory that is longer than this is for a slow client, and not for the folding.
constexpr Duration kFoldPatience = std::chrono::seconds(2);

// Nothing if there are no rows.
Result<std::optional<TensorViews>> ToViews(const std::vector<CarriedRow>& rows) {
  if (rows.empty()) return std::nullopt;
  TensorViews views;
  std::vector<TensorSpec> specs;
  for (const auto& [name, dtype, values] : rows) {
    specs.push_back({name, {dtype, {values.size() / SizeOf(dtype)}}});
    views.values.emplace_back(values);
  }
  views.schema = FEDAGG_TRY(Schema::Make(std::move(specs)));
  return views;
}

}  // namespace

StoreLimits LimitsFor(const AggregationSetup& setup, const Schema& schema) {
  StoreLimits limits;
  if (setup.method.IsLinear()) {
    limits.upload_bytes = std::max(kFoldBacklogBytes, schema.byte_size());
    if (!setup.deterministic) limits.patience = kFoldPatience;
  }
  if (setup.budget) limits.upload_bytes = std::min(limits.upload_bytes, setup.budget->slots());
  return limits;
}

Result<std::unique_ptr<Committer>> Committer::Make(AggregationSetup& setup,
                                                   const std::shared_ptr<UpdateStore>& store,
                                                   size_t expected_updates, RunFolder& folder) {
  std::unique_ptr<Committer> made(new Committer(folder));
  Paging paging{.always = setup.deterministic && setup.budget};
  if (setup.budget)
    paging.window_bytes = std::min(paging.window_bytes, setup.budget->paging_window());
  made->backends_ = std::move(setup.backends);
  for (auto* backend : {&made->backends_.cpu, &made->backends_.gpu}) {
    if (*backend != nullptr) *backend = Paged(std::move(*backend), store, paging);
  }
  made->dispatcher_ = FEDAGG_TRY(
      Dispatcher::Make(setup.method, made->backends_, store, expected_updates, setup.estimate));
  made->backend_ = made->dispatcher_->backend();
  made->folds_by_name_ = setup.deterministic && setup.method.IsLinear();
  return made;
}

Commitment Committer::Begin(SealedModel initial_model, Progress progress) {
  return Commit(std::move(initial_model), std::move(progress));
}

Commitment Committer::Resume(const Checkpoint& checkpoint) {
  if (const Status restored = Restore(checkpoint); !restored.ok()) return {restored.error()};
  const Manifest& manifest = checkpoint.manifest;
  return {GlobalModel{checkpoint.model, {manifest.progress.round, manifest.model_digest}}};
}

Status Committer::Restore(const Checkpoint& checkpoint) {
  FEDAGG_TRY(dispatcher_->Resume(checkpoint.manifest.progress.round));
  const std::vector<CarriedRow> rows = dispatcher_->Carried();
  const std::optional<TensorViews> needed = FEDAGG_TRY(ToViews(rows));
  const Schema* const stored = checkpoint.state.schema.get();
  const bool same = needed && stored != nullptr
                        ? std::ranges::equal(needed->schema->tensors(), stored->tensors())
                        : !needed && stored == nullptr;
  if (!same) {
    return Fail("the checkpoint's state is not that of this rule and optimizer");
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy(checkpoint.state.values[i], rows[i].values.begin());
  }
  return {};
}

void Committer::Add(const std::string& client, double weight, SealedModel update) {
  if (!folds_by_name_) return Dispatch(client, weight, update);
  waiting_.emplace(client, Waiting{weight, std::move(update)});
}

void Committer::Dispatch(const std::string& client, double weight, const SealedModel& update) {
  dispatcher_->Add(client, weight, update);
  update->Evict();
}

Commitment Committer::Finish(const Model& global, Progress progress) {
  const TimePoint start = Clock::now();
  for (; !waiting_.empty(); waiting_.erase(waiting_.begin())) {
    const auto& [client, waiting] = *waiting_.begin();
    Dispatch(client, waiting.weight, waiting.update);
  }
  auto [result, backend, recourse] = dispatcher_->Finish(global);
  backend_ = backend;
  if (!result.ok()) return {.model = result.error(), .recourse = recourse};

  const RuleOutcome rule{std::move(result->kept), std::move(result->scores)};
  progress.unevaluated->rule = rule;
  const double seconds = progress.unevaluated->seconds.aggregate = Seconds(Clock::now() - start);
  Commitment commitment = Commit(std::move(result->model), std::move(progress));
  commitment.rule = rule;
  commitment.aggregate_seconds = seconds;
  return commitment;
}

void Committer::Discard() {
  waiting_.clear();
  dispatcher_->Discard();
}

Commitment Committer::Commit(SealedModel model, Progress progress) {
  const TimePoint start = Clock::now();
  const ModelVersion version{progress.round, Digest(*model)};
  const auto save = [&]() -> Status {
    const std::optional<TensorViews> state = FEDAGG_TRY(ToViews(dispatcher_->Carried()));
    return folder_.Commit(*model, version.digest, state ? &*state : nullptr, std::move(progress));
  };
  if (const Status saved = save(); !saved.ok()) {
    return {.model = saved.error(), .recourse = Recourse::kStop};
  }
  return {.model = GlobalModel{std::move(model), version},
          .save_seconds = Seconds(Clock::now() - start)};
}

}  // namespace fedagg
