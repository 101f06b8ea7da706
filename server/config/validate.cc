#include "server/config/validate.h"

#include <algorithm>

#include "core/log/log.h"
#include "server/config/task_config.h"

namespace fedagg {
namespace {

Status CheckMonitoredMetric(const ServerConfig& config) {
  const MonitoredMetric& monitored = config.plan.monitored;
  if (!monitored.is_requested()) return {};
  if (monitored.figure.starts_with(kServerFigure)) {
    if (config.evaluate_command || config.hooks.evaluate) return {};
    return Fail("'{}' is a metric of the --evaluate-command, and there is none", monitored.figure);
  }
  if (config.plan.evaluate_every != 0) return {};
  return Fail(
      "'{}' comes from the clients' evaluation, which --evaluate-every 0 turns off; a metric "
      "of the --evaluate-command is called {}NAME",
      monitored.figure, kServerFigure);
}

Status CheckClassConfig(const SelectionPlan& plan) {
  for (const auto& [path, value] : plan.class_config) {
    const size_t dot = path.find('.');
    if (dot == std::string::npos || dot + 1 == path.size()) {
      return Fail("--class-config: '{}' is not CLASS.KEY", path);
    }
    const std::string name = path.substr(0, dot);
    if (std::ranges::count(plan.classes, name, &HardwareClass::name) == 0) {
      return Fail("--class-config sets {}, but no --class is called '{}'", path, name);
    }
  }
  return {};
}

Status CheckSelection(const RunPlan& plan) {
  const SelectionPlan& selection = plan.selection;
  FEDAGG_TRY(CheckClassConfig(selection));
  if (plan.clients_per_round) return {};
  if (selection.over_select > 1 || selection.fair_share > 0) {
    return Fail("{} needs --clients-per-round: without it, every free client is chosen",
                selection.over_select > 1 ? "--over-select" : "--fair-share");
  }
  if (selection.select.value_or(Policy::kRandom) != Policy::kRandom) {
    LogWarning(
        "--select {} changes nothing without --clients-per-round: every free client is chosen",
        NameOf(selection.policy()));
  }
  return {};
}

Status CheckConcurrency(const RunPlan& plan) {
  if (plan.max_staleness && !plan.concurrency) return Fail("--max-staleness needs --concurrency");
  if (plan.concurrency && !plan.clients_per_round) {
    return Fail("--concurrency needs --clients-per-round: the number of updates that make a round");
  }
  return {};
}

Status CheckClassCodecs(const ServerConfig& config) {
  for (const auto& [name, codec] : config.compression.by_class) {
    if (std::ranges::count(config.plan.selection.classes, name, &HardwareClass::name) == 0) {
      return Fail("--class-compress names '{}', but there is no such --class", name);
    }
  }
  return {};
}

Status CheckTlsFiles(const SecurityOptions& security) {
  if (security.certificate.has_value() != security.key.has_value()) {
    return Fail("--tls-cert and --tls-key are needed together");
  }
  if (security.client_authority && !security.key) {
    return Fail("--client-ca needs --tls-cert and --tls-key");
  }
  return {};
}

Status CheckHostSettings(const ServerConfig& config) {
  if (config.evaluate_command && config.hooks.evaluate) {
    return Fail("give --evaluate-command or an evaluate hook, not both");
  }
  if (!config.is_simulation || config.out) return {};
  if (config.evaluate_command) return Fail("--evaluate-command needs --out, to read the model");
  if (config.http.address) return Fail("--http needs --out, from which the status page is read");
  return {};
}

Status CheckFlowerOptions(const ServerConfig& config) {
  const FlowerOptions& flower = config.flower;
  if (!flower.app && flower.supernodes) {
    return Fail("--supernodes needs --flower-app, which is the code that the nodes are sent");
  }
  if (!flower.app && !flower.run_config.empty()) return Fail("--run-config needs --flower-app");
  if (config.plan.asks_for_plan && config.plan.deterministic && !config.IsGiven("min-clients")) {
    return Fail("--deterministic with --flower-app needs --min-clients, to know whom it keeps to");
  }
  return {};
}

}  // namespace

Status CheckPlan(const ServerConfig& config, const Pipeline& pipeline) {
  const RunPlan& plan = config.plan;
  FEDAGG_TRY(CheckMonitoredMetric(config));
  FEDAGG_TRY(CheckHostSettings(config));
  FEDAGG_TRY(CheckFlowerOptions(config));
  FEDAGG_TRY(CheckSelection(plan));
  FEDAGG_TRY(CheckConcurrency(plan));
  FEDAGG_TRY(CheckClassCodecs(config));
  if (config.http.admin_token && !config.http.address)
    return Fail("--admin-token-file needs --http");
  FEDAGG_TRY(CheckTaskConfigs(plan));
  FEDAGG_TRY(CheckTlsFiles(config.security));
  if (plan.min_clients > plan.max_clients) {
    return Fail("--min-clients {} is over --max-clients {}", plan.min_clients, plan.max_clients);
  }
  const bool sampled = plan.clients_per_round && *plan.clients_per_round <= plan.max_clients;
  const size_t cohort = sampled ? *plan.clients_per_round : plan.max_clients;
  const std::string_view bound = sampled ? "--clients-per-round" : "--max-clients";
  if (pipeline.MinUpdates() > cohort) {
    return Fail("{} needs {} updates, but {} is {}", pipeline.Describe(), pipeline.MinUpdates(),
                bound, cohort);
  }
  if (plan.quorum > cohort) return Fail("--quorum {} is over {} {}", *plan.quorum, bound, cohort);
  const size_t wanted = std::max(
      {pipeline.MinUpdates(), plan.quorum.value_or(0), plan.clients_per_round.value_or(0)});
  // A round that waits for its fair share accepts every update that comes meanwhile.
  const size_t most = plan.selection.fair_share > 0 ? plan.selection.Invitations(wanted) : wanted;
  if (const Status fits = pipeline.CheckCount(std::max(most, sampled ? 0 : plan.min_clients));
      !fits.ok()) {
    return Fail("{}: lower --clients-per-round", fits.error().message);
  }
  if (!pipeline.privacy && std::min(cohort, kMaxPairwiseUpdates) > pipeline.MaxUpdates()) {
    LogWarning(
        "{} has a limit of {} updates, so a round with more clients will fail; --clients-per-round "
        "prevents that",
        pipeline.Describe(), pipeline.MaxUpdates());
  }
  if (wanted > plan.min_clients && plan.deterministic) {
    return Fail(
        "a round wants {} clients, but a --deterministic run keeps to its --min-clients of {}",
        wanted, plan.min_clients);
  }
  if (wanted > plan.min_clients && !plan.asks_for_plan) {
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

}  // namespace fedagg
