#include "server/config/privacy_setup.h"

#include <algorithm>

#include "core/log/log.h"
#include "core/secure/graph.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

// The most clients that may ever be connected together.
size_t MostClients(const RunPlan& plan) {
  return plan.deterministic ? plan.min_clients : plan.max_clients;
}

// The most updates that one round may accept.
size_t MostUpdates(const RunPlan& plan) {
  if (!plan.clients_per_round || plan.HasSecretCohorts()) return MostClients(plan);
  const size_t cohort = *plan.clients_per_round;
  return std::min(MostClients(plan),
                  plan.selection.fair_share > 0 ? plan.selection.Invitations(cohort) : cohort);
}

Status KeepFiguresOutOfDecisions(ServerConfig& config) {
  RunPlan& plan = config.plan;
  if (plan.monitored.is_requested() && !plan.monitored.figure.starts_with(kServerFigure)) {
    return Fail(
        "with differential privacy, '{}' cannot choose a model or stop the run, because the "
        "clients compute it without noise. Use a metric of the --evaluate-command, which is called "
        "{}NAME",
        plan.monitored.figure, kServerFigure);
  }
  if (!config.IsGiven("evaluate-every")) plan.evaluate_every = 0;
  if (plan.HasSecretCohorts()) plan.evaluate_on_all = true;  // Otherwise it would show the cohort.
  return {};
}

Status CheckRuleUnderMasks(const ServerConfig& config, const Pipeline& pipeline) {
  if (!config.secure_bucket && !pipeline.IsPlainMean()) {
    return Fail(
        "{} must see each update, which secure aggregation hides: with --secure-bucket N it "
        "works on the sums of N clients",
        pipeline.Describe());
  }
  if (pipeline.rule.needed_client) {
    return Fail("{} needs one client's own update, which secure aggregation hides",
                pipeline.Describe());
  }
  return {};
}

}  // namespace

Status SettlePrivacy(ServerConfig& config) {
  const PrivacySettings& settings = config.privacy;
  if (!settings.is_on()) return {};
  RunPlan& plan = config.plan;
  if (plan.selection.policy() != Policy::kRandom) {
    return Fail(
        "--rank-by makes the strongest clients train, but differential privacy needs random "
        "cohorts: give --select random");
  }
  const bool can_replace =
      !settings.sample_rate && plan.clients_per_round.value_or(SIZE_MAX) < MostClients(plan);
  plan.privacy = FEDAGG_TRY(PrivacyTerms::Settle(settings, plan.rounds, can_replace));
  plan.sample_rate = settings.sample_rate;
  const size_t cohort = plan.clients_per_round.value_or(plan.min_clients);
  config.pipeline.privacy = {*settings.clip, settings.is_adaptive,
                             plan.privacy->release.noise_multiplier, cohort};

  const double expected = settings.sample_rate.value_or(1) * static_cast<double>(plan.min_clients);
  if (settings.sample_rate && static_cast<double>(cohort) > 2 * expected) {
    LogWarning(
        "the sum is divided by {}, but a round will have about {:.3g} of the --min-clients, so "
        "steps will be short; --clients-per-round sets the divisor",
        cohort, expected);
  }
  if (plan.privacy->delta * static_cast<double>(plan.min_clients) >= 1) {
    LogWarning("--dp-delta {} should be well below 1/{}, or it allows some client's data to leak",
               plan.privacy->delta, plan.min_clients);
  }
  return KeepFiguresOutOfDecisions(config);
}

Status CheckRuleUnderPrivacy(const RunPlan& plan, const Pipeline& pipeline) {
  if (!pipeline.privacy || !pipeline.IsRobust()) return {};
  const size_t cohort = pipeline.privacy->cohort;
  if (MostUpdates(plan) > cohort) {
    return Fail(
        "with differential privacy, {} needs rounds of at most {} updates: give --max-clients {}, "
        "or --clients-per-round without --dp-sample-rate",
        pipeline.Describe(), cohort, cohort);
  }
  return {};
}

Status SettleSecureAggregation(ServerConfig& config, const Pipeline& pipeline) {
  RunPlan& plan = config.plan;
  if (!config.IsSecure()) return {};
  FEDAGG_TRY(CheckRuleUnderMasks(config, pipeline));
  const std::optional<size_t> bucket = config.secure_bucket;
  plan.secure = {bucket, pipeline.MinUpdates(), plan.weight_cap};
  if (plan.privacy) plan.secure->fixed_total_weight = MostUpdates(plan);
  plan.rule_minimum = pipeline.MinUpdates() * bucket.value_or(secure::kMinGroupSize);
  plan.rule += bucket ? fmt::format(" in buckets of {}", *bucket) : " with secure aggregation";
  if (plan.rule_minimum > MostUpdates(plan)) {
    return Fail("{} needs {} clients, but a round has at most {}", plan.rule, plan.rule_minimum,
                MostUpdates(plan));
  }
  if (!bucket && MostUpdates(plan) > secure::kMaxGroupSize) {
    return Fail("a secure sum has a limit of {} clients: give --clients-per-round",
                secure::kMaxGroupSize);
  }
  if (bucket.value_or(plan.clients_per_round.value_or(plan.min_clients)) <= 2) {
    LogWarning(
        "a secure sum may have only two clients, and then each can work out the other's step");
  }
  if (plan.rule_minimum > plan.min_clients && !plan.asks_for_plan) {
    LogWarning("{} needs {} clients, so round 1 will wait for more than the --min-clients",
               plan.rule, plan.rule_minimum);
  }
  return {};
}

Status CheckSourceOfFirstModel(const ServerConfig& config, bool has_model) {
  if (has_model || !config.plan.privacy) return {};
  return Fail(
      "differential privacy needs --initial-model: a first model from a client may have been "
      "trained on that client's data");
}

void LogPrivacy(const ServerConfig& config, uint64_t rounds_done) {
  const RunPlan& plan = config.plan;
  if (!plan.privacy) return;
  const PrivacyTerms& terms = *plan.privacy;
  const uint64_t rounds_left = plan.rounds - std::min(plan.rounds, rounds_done);
  LogInfo(
      "differential privacy with a noise multiplier of {:.4g}, and a sum that is divided by {}: "
      "after {}, epsilon is at most {}, at a delta of {}",
      terms.release.noise_multiplier, config.pipeline.privacy->cohort,
      Pluralize(plan.rounds, "round"),
      FormatEpsilon(plan.earlier.loss.EpsilonAfter(terms.release, terms.delta, rounds_left)),
      terms.delta);
  if (terms.release.sensitivity > 1) {
    LogInfo(
        "the sensitivity is doubled, because with --clients-per-round one client can take "
        "another's place");
  }
  if (const double spent = plan.earlier.loss.Epsilon(terms.delta); spent > 0) {
    LogInfo("the ledger shows that an epsilon of {} is spent", FormatEpsilon(spent));
  }
  if (plan.evaluate_every != 0) {
    LogWarning(
        "the clients' evaluations have no noise, and epsilon does not cover them; they are in the "
        "run's records and progress lines, but not on the status page");
  } else if (!config.IsGiven("evaluate-every")) {
    LogInfo("clients do not evaluate, because epsilon would not cover their figures");
  }
}

}  // namespace fedagg
