#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/base/scalar.h"
#include "core/privacy/terms.h"
#include "server/coordinator/disclosures.h"
#include "server/selection/plan.h"

namespace fedagg {

// The metric by which models are compared, for the best model and for early stopping.
struct MonitoredMetric {
  // "loss", a metric of the clients' evaluation, or "server.NAME" for a metric of the server.
  std::string figure = "loss";
  bool maximize = false;
  bool chosen = false;  // The user named the metric.
  double min_delta = 0;
  std::optional<uint64_t> patience;

  // Whether the user relies on the metric. Then a round that has no value for it causes a warning.
  bool is_requested() const { return chosen || patience; }
};

inline constexpr std::string_view kServerFigure = "server.";

// What evaluates each model on the server.
enum class Evaluator { kCommand, kHook };

inline std::string_view NameOf(Evaluator evaluator) {
  return evaluator == Evaluator::kCommand ? "the --evaluate-command" : "the evaluate hook";
}

// A number of clients that follows the size of the fleet, as in Flower's strategies.
struct FleetShare {
  double fraction;
  size_t minimum;

  size_t Of(size_t clients) const {
    return std::max(static_cast<size_t>(static_cast<double>(clients) * fraction), minimum);
  }
};

struct SecurePlan {
  std::optional<size_t> bucket;      // Without it, the whole cohort makes one sum.
  size_t min_groups = 1;             // The rule needs at least this many sums.
  std::optional<double> max_weight;  // See secure::GroupTerms.
  // Set for differential privacy. If the scale followed a group's size, one client would change how
  // every other client's step is rounded, and so could move the sum by more than the clip.
  std::optional<double> fixed_total_weight;
};

// The settings of a run that the coordinator needs. docs/serve.md describes each field under its
// flag.
struct RunPlan {
  uint64_t rounds = 10;
  size_t min_clients = 2;
  size_t max_clients = 10'000;
  std::optional<size_t> clients_per_round;
  std::optional<size_t> concurrency;  // Set for asynchronous rounds.
  std::optional<uint64_t> max_staleness;
  std::optional<size_t> quorum;
  size_t max_failed_rounds = 3;
  uint64_t evaluate_every = 1;
  uint64_t seed = 0;
  bool deterministic = false;
  bool wait_for_commands = false;
  ScalarMap fit_config;
  ScalarMap evaluate_config;
  std::vector<std::string> round_keys;  // More keys for the round's number, besides kRoundKey.
  bool evaluate_on_all = false;
  MonitoredMetric monitored;
  SelectionPlan selection;
  std::optional<PrivacyTerms> privacy;
  std::optional<double> sample_rate;  // If set, coins draw each cohort, in place of `selection`.
  std::optional<SecurePlan> secure;
  Disclosures earlier;  // What earlier servers of this run have let out.

  Duration join_timeout = std::chrono::hours(24);
  Duration properties_timeout = std::chrono::seconds(30);
  Duration round_timeout = std::chrono::hours(1);
  Duration shutdown_timeout = std::chrono::seconds(30);

  // Only a Flower app sets the next fields.
  bool asks_for_plan = false;  // Clients must first be asked for the plan that replaces this one.
  size_t faulty_voters = 0;    // The vote on that plan must withstand at least this many clients.
  std::optional<FleetShare> cohort_share;      // It applies if there is no `clients_per_round`.
  std::optional<FleetShare> evaluation_share;  // Under `evaluate_on_all`, only a sample evaluates.

  // The next fields are all that the coordinator knows about the rule and the model.
  std::string rule = "fedavg";  // The name for messages, for example "krum with f=1".
  size_t rule_minimum = 1;      // The rule needs at least this many updates.
  size_t tolerated = 0;         // How many clients may be faulty. A robust rule has at least 1.
  std::optional<double> weight_cap;  // Set if the rule weighs updates by their examples.
  bool has_initial_model = false;
  std::optional<Evaluator> evaluator;  // Nothing if the server does not evaluate its models.

  // The size of a cohort that is drawn from `eligible` clients. Nothing if all of them train.
  std::optional<size_t> CohortSize(size_t eligible) const {
    return clients_per_round || !cohort_share ? clients_per_round : cohort_share->Of(eligible);
  }

  // Whether no record, status or metric may show who trains in a round.
  bool HasSecretCohorts() const { return sample_rate.has_value(); }

  // Whether clients evaluate the model of this round.
  bool EvaluatesIn(uint64_t round) const {
    return evaluate_every != 0 && round % evaluate_every == 0;
  }
};

// The key under which fit and evaluate tasks carry the round's number.
inline constexpr std::string_view kRoundKey = "server_round";

}  // namespace fedagg
