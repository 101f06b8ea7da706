#include "cli/server_options.h"

#include <algorithm>

#include "cli/commands/selection_flags.h"
#include "cli/task_config.h"
#include "core/base/log.h"

namespace fedagg::cli {
namespace {

Status CheckGoal(const ServerOptions& options) {
  const Goal& goal = options.plan.goal;
  if (!goal.chosen && !goal.patience) return {};
  if (goal.figure.starts_with(kServerFigure)) {
    if (options.evaluate_command) return {};
    return Fail("'{}' is a metric of the --evaluate-command, and there is none", goal.figure);
  }
  if (options.plan.evaluate_every != 0) return {};
  return Fail(
      "'{}' comes from the clients' evaluation, which --evaluate-every 0 turns off; a metric "
      "of the --evaluate-command is called {}NAME",
      goal.figure, kServerFigure);
}

}  // namespace

Status CheckPlan(const ServerOptions& options, const Method& method) {
  const RunPlan& plan = options.plan;
  FEDAGG_TRY(CheckGoal(options));
  FEDAGG_TRY(CheckSelection(plan));
  if (options.http.admin_token && !options.http.address)
    return Fail("--admin-token-file needs --http");
  FEDAGG_TRY(CheckTaskConfigs(plan));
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
  // A round that waits for its fair share accepts every update that comes meanwhile.
  const size_t most = plan.selection.fair_share > 0 ? plan.selection.Invitations(wanted) : wanted;
  if (const Status fits = method.CheckCount(std::max(most, sampled ? 0 : plan.min_clients));
      !fits.ok()) {
    return Fail("{}: lower --clients-per-round", fits.error().message);
  }
  if (std::min(cohort, kMostCompared) > method.MostUpdates()) {
    LogWarning(
        "{} has a limit of {} updates, so a round with more clients will fail; --clients-per-round "
        "prevents that",
        method.Describe(), method.MostUpdates());
  }
  if (wanted > plan.min_clients && plan.deterministic) {
    return Fail(
        "a round wants {} clients, but a --deterministic run keeps to its --min-clients of {}",
        wanted, plan.min_clients);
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

}  // namespace fedagg::cli
