#include "tests/cluster/cluster.h"

#include <algorithm>

#include "client/sdk/serve.h"
#include "core/tensor/safetensors.h"

#ifdef __SANITIZE_THREAD__
#include <tbb/global_control.h>

// The sanitizer cannot see how oneTBB's threads hand work to one another.
static const tbb::global_control no_workers(tbb::global_control::max_allowed_parallelism, 1);
#endif

namespace fedagg {

Result<Model> Site::Parameters() {
  Model model = *Model::Allocate(*Schema::Make({{"weight", {DType::kF32, {weights}}},
                                                {"none", {DType::kBF16, {0}}},
                                                {"count", {DType::kI64, {}}}}));
  std::ranges::fill(model.values<float>(0), 0.0F);
  model.values<int64_t>(2)[0] = 0;
  return model;
}

Result<FitResult> Site::Fit(Model model, const ScalarMap& config) {
  ++fits;
  for (size_t i = 0; float& value : model.values<float>(0))
    value += step * static_cast<float>(1 + i++ % 3);
  ++model.values<int64_t>(2)[0];
  if (after_fit) after_fit(std::get<int64_t>(config.at("server_round")), model);
  return FitResult{std::move(model), 1};
}

Result<Evaluation> Site::Evaluate(const Model& model, const ScalarMap&) {
  return Evaluation{-model.values<float>(0)[0], 1};
}

Site& Cluster::Add(float step) {
  sites_.emplace_back().step = step;
  return sites_.back();
}

void Cluster::StartSites() {
  for (char letter = 'a'; Site & site : sites_) {
    ClientOptions options{.name = {letter++},
                          .on_model =
                              [&site](const Model&, ModelInfo info) {
                                site.models_seen.push_back(info.round + (info.is_final ? 1000 : 0));
                              },
                          .keep_going = [this] { return !leaving_; }};
    if (site.outcome.valid()) continue;
    site.outcome = std::async(std::launch::async, [this, &site, options = std::move(options)] {
      return sdk::Serve(options, network_.DialerWith(site.meddler), site);
    });
  }
}

Status Cluster::Serve() {
  RunFolder folder = FEDAGG_TRY(RunFolder::Open(path()));
  std::optional<Checkpoint> checkpoint = FEDAGG_TRY(folder.Load());
  resumed_after.reset();
  if (checkpoint) {
    resumed_after = checkpoint->manifest.progress.round;
    FEDAGG_TRY(folder.Resume(checkpoint->manifest, {}));
  }
  plan.join_timeout = plan.round_timeout = std::chrono::seconds(60);
  plan.min_clients = sites_.size();
  Runtime runtime({.plan = plan,
                   .rule_name = method.rule,
                   .aggregation = {.method = FEDAGG_TRY(Method::Make(method)),
                                   .backends = *OpenBackends({BackendChoice::kCpu}),
                                   .budget = budget},
                   .folder = std::move(folder),
                   .checkpoint = std::move(checkpoint),
                   .print = print});
  native::Sessions sessions(runtime, stall_timeout, 4 * native::kChunkBytes);
  runtime_ = &runtime;
  network_.Plug(&sessions);
  StartSites();
  Status outcome = runtime.Run();
  network_.Plug(nullptr);
  metrics = runtime.ExposeMetrics();
  return outcome;
}

bool Cluster::SitesSucceed() {
  return std::ranges::all_of(sites_, [](Site& site) { return site.outcome.get().ok(); });
}

SealedModel Cluster::FinalModel() const { return *ReadSafetensors(path() / "model.safetensors"); }

}  // namespace fedagg
