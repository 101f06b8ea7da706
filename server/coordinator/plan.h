#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/base/scalar.h"
#include "server/selection/plan.h"

namespace fedagg {

// The figure by which models are compared.
struct MonitoredMetric {
  // "loss" or a metric of the clients' evaluation, or "server.NAME" for one of the server's.
  std::string figure = "loss";
  bool maximize = false;
  bool chosen = false;  // By the user, who would want to hear that it is missing.
  double min_delta = 0;
  std::optional<uint64_t> patience;
};

inline constexpr std::string_view kServerFigure = "server.";

// What a run is to do. docs/serve.md describes each field under its flag.
struct RunPlan {
  uint64_t rounds = 10;
  size_t min_clients = 2;
  size_t max_clients = 10'000;
  std::optional<size_t> clients_per_round;
  std::optional<size_t> quorum;
  size_t max_failed_rounds = 3;
  uint64_t evaluate_every = 1;
  uint64_t seed = 0;
  bool deterministic = false;
  bool wait_for_commands = false;
  ScalarMap fit_config;
  ScalarMap evaluate_config;
  std::vector<std::string> round_keys;  // Besides kRoundKey.
  bool evaluate_on_all = false;
  MonitoredMetric goal;
  SelectionPlan selection;

  Duration join_timeout = std::chrono::hours(24);
  Duration properties_timeout = std::chrono::seconds(30);
  Duration round_timeout = std::chrono::hours(1);
  Duration shutdown_timeout = std::chrono::seconds(30);

  // All that the coordinator knows of the rule and the model.
  std::string rule = "fedavg";  // For messages: "krum with f=1".
  size_t rule_minimum = 1;
  size_t tolerated = 0;              // Faulty clients; at least 1 if the rule is robust.
  std::optional<double> weight_cap;  // Set if the rule weighs updates by their examples.
  bool has_initial_model = false;
  bool server_evaluates = false;
};

// The key under which fit and evaluate tasks carry the round's number.
inline constexpr std::string_view kRoundKey = "server_round";

}  // namespace fedagg
