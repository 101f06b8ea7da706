#include "cli/server.h"

#include <algorithm>
#include <ctime>
#include <random>

#include <fmt/chrono.h>

#include "cli/command.h"
#include "cli/commands/method_flags.h"
#include "core/base/heap.h"
#include "core/base/log.h"
#include "core/tensor/safetensors.h"
#include "proto/flower/tensors.h"

namespace fedagg::cli {
namespace {

Status CheckPlan(const RunPlan& plan, const Method& method) {
  if (plan.fit_config.contains(kRoundKey)) {
    return Fail("--fit-config cannot set {}: the server does", kRoundKey);
  }
  if (plan.min_clients > plan.max_clients) {
    return Fail("--min-clients {} is over --max-clients {}", plan.min_clients, plan.max_clients);
  }
  const bool sampled = plan.clients_per_round && *plan.clients_per_round <= plan.max_clients;
  const size_t cohort = sampled ? *plan.clients_per_round : plan.max_clients;
  const std::string_view bound = sampled ? "--clients-per-round" : "--max-clients";
  if (method.LeastUpdates() > cohort) {
    return Fail("{} needs {} updates, but {} is {}", method.Describe(), method.LeastUpdates(),
                bound, cohort);
  }
  if (plan.quorum > cohort) return Fail("--quorum {} is over {} {}", *plan.quorum, bound, cohort);
  const size_t wanted = std::max(
      {method.LeastUpdates(), plan.quorum.value_or(0), plan.clients_per_round.value_or(0)});
  if (const Status fits = method.CheckCount(std::max(wanted, sampled ? 0 : plan.min_clients));
      !fits.ok()) {
    return Fail("{}: lower --clients-per-round", fits.error().message);
  }
  if (std::min(cohort, kMostCompared) > method.MostUpdates()) {
    LogWarning(
        "{} has a limit of {} updates, so a round with more clients will fail; --clients-per-round "
        "prevents that",
        method.Describe(), method.MostUpdates());
  }
  if (wanted > plan.min_clients) {
    LogWarning(
        "a round wants {} clients, but the run starts once {} have joined; --min-clients {} would "
        "wait for them all",
        wanted, plan.min_clients, wanted);
  }
  if (plan.evaluate_every != 0 && plan.rounds % plan.evaluate_every != 0) {
    LogWarning("the final model will not be evaluated: {} is no multiple of --evaluate-every {}",
               plan.rounds, plan.evaluate_every);
  }
  return {};
}

std::filesystem::path NewFolderName() {
  const std::string stem = fmt::format("runs/{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  std::string name = stem;
  std::error_code ignored;
  for (int copy = 2; std::filesystem::exists(name, ignored); ++copy) {
    name = fmt::format("{}-{}", stem, copy);
  }
  return name;
}

}  // namespace

Result<std::unique_ptr<Server>> Server::Prepare(const ServerOptions& options) {
  KeepFreedMemory();
  FEDAGG_TRY(CheckDevices(options.backend));
  MethodSpec spec = options.method;
  spec.seed = options.seed;
  Method method = FEDAGG_TRY(Method::Make(spec));
  for (const std::string& warning : method.warnings) Log(LogLevel::kWarning, warning);
  FEDAGG_TRY(CheckPlan(options.plan, method));

  SealedModel initial_model;
  if (options.initial_model) {
    initial_model = FEDAGG_TRY(ReadSafetensors(*options.initial_model));
    FEDAGG_TRY(flower::CheckModelFits(initial_model, options.listen.max_message_bytes)
                   .In(options.initial_model->string()));
    FEDAGG_TRY(FindBuffers(method.buffers, initial_model->schema()));
  }

  RunFolder folder = FEDAGG_TRY(RunFolder::Create(options.out.value_or(NewFolderName())));
  RunSetup setup{.plan = options.plan,
                 .rule_name = spec.rule,
                 .method = std::move(method),
                 .initial_model = std::move(initial_model),
                 .folder = std::move(folder),
                 .print = Print};
  setup.plan.seed = options.seed.value_or(std::random_device()());
  return std::unique_ptr<Server>(new Server(options, std::move(setup)));
}

Status Server::Listen() {
  setup_.backends = FEDAGG_TRY(OpenBackends(backend_));
  const auto& [cpu, gpu] = setup_.backends;
  std::string where;
  for (const Backend* backend : {cpu.get(), gpu.get()}) {
    if (backend == nullptr) continue;
    where +=
        fmt::format("{}{} ({})", where.empty() ? "" : " or ", backend->name(), backend->Describe());
  }
  LogInfo("rule {}, on {}; run folder {}", setup_.method.Describe(), where, folder_.string());
  if (setup_.method.optimizer) LogInfo("optimizer {}", setup_.method.optimizer->description);
  runtime_.emplace(std::move(setup_));
  signals_.emplace(
      [this](std::string_view signal) { Abort(fmt::format("stopped by {}", signal)); });
  listener_ = FEDAGG_TRY(Listener::Start(listen_, *runtime_));
  return {};
}

Status Server::Run() {
  const Status outcome = runtime_->Run();
  listener_.reset();
  if (outcome.ok()) LogInfo("done: the model and the records are in {}", folder_.string());
  return outcome;
}

}  // namespace fedagg::cli
