#include "tests/cluster/cluster.h"

#include <algorithm>

#include "client/sdk/serve.h"
#include "core/tensor/safetensors.h"
#include "server/observe/console.h"

#ifdef __SANITIZE_THREAD__
#include <tbb/global_control.h>

// The sanitizer cannot see how oneTBB's threads hand work to one another.
static const tbb::global_control no_workers(tbb::global_control::max_allowed_parallelism, 1);
#endif

namespace fedagg {
namespace {

class NetworkTransport final : public Transport {
 public:
  explicit NetworkTransport(Network& network) : network_(network) {}
  ~NetworkTransport() override { network_.SetServer(nullptr); }

  Status Start(const TransportContext& context) override {
    sessions_.emplace(context.sink, *context.config.stall_timeout, 4 * native::kChunkBytes);
    network_.SetServer(&*sessions_);
    return {};
  }

 private:
  Network& network_;
  std::optional<native::SessionManager> sessions_;
};

}  // namespace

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
  return FitResult{std::move(model), examples};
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
                              [&site](const Model&, const ModelInfo& info) {
                                site.models_seen.push_back(info.round + (info.is_final ? 1000 : 0));
                              },
                          .keep_going = [this, &site] { return !leaving_ && !site.is_leaving; },
                          .secure_aggregation = site.demands_secure_aggregation,
                          .min_cohort = site.min_cohort};
    if (site.outcome.valid()) continue;
    site.outcome = std::async(std::launch::async, [this, &site, options = std::move(options)] {
      return sdk::Serve(options, network_.DialerWith(site.interceptor), site);
    });
  }
}

Status Cluster::Serve() {
  plan.join_timeout = plan.round_timeout = std::chrono::seconds(60);
  plan.min_clients = sites_.size();
  ConsoleObserver console(print);
  const auto make_transport = [this](const ServerConfig&) {
    return Result<std::unique_ptr<Transport>>(std::make_unique<NetworkTransport>(network_));
  };
  ServerConfig config{.plan = plan,
                      .pipeline = pipeline,
                      .compression = compression,
                      .backend = {BackendChoice::kCpu},
                      .seed = 0,
                      .out = path(),
                      .memory_budget = budget,
                      .unlimited_memory = !budget,
                      .stall_timeout = stall_timeout};
  configure(config);
  const auto server =
      FEDAGG_TRY(Server::Create(std::move(config), {.observers = {&console}}, {make_transport}));
  resumed_after = server->resumed_after();
  FEDAGG_TRY(server->Start());
  server_ = server.get();
  on_started();
  StartSites();
  Status outcome = server->Run();
  metrics = server->ExposeMetrics();
  return outcome;
}

bool Cluster::SitesSucceed() {
  return std::ranges::all_of(sites_, [](Site& site) { return site.outcome.get().ok(); });
}

SealedModel Cluster::FinalModel() const { return *ReadSafetensors(path() / "model.safetensors"); }

}  // namespace fedagg
