#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/config/server_config.h"

namespace fedagg {

// What a Flower app's ServerApp asks for. python/fedagg/flower/_agent/plan.py writes it as JSON.
struct AppPlan {
  struct Config {
    ScalarMap scalars;
    std::string lists;  // A JSON object with the entries that are lists. Empty if there are none.
  };

  // The plan for training, or for evaluation.
  struct Tasks {
    const Config& ConfigOf(uint64_t round) const;

    FleetShare share{1, 2};
    std::vector<Config> configs{1};  // One for each round from round 1, or one for all rounds.
  };

  // The text may come from a faulty client.
  static Result<AppPlan> Parse(std::string_view text);

  // Sets each setting of `config` that its user has not set. Fails if the plan has a part that
  // fedagg cannot follow, and no flag replaces that part.
  Status ApplyTo(ServerConfig& config) const;

  // If one of these is set, it says why the app has no plan at all, or why no rule matches its
  // strategy. The other fields then have defaults where the app gives nothing.
  std::optional<std::string> no_plan;
  std::optional<std::string> refusal;

  std::string strategy;
  bool is_legacy = false;  // The app's clients are made with `client_fn`.
  PipelineSpec pipeline;
  std::optional<uint64_t> rounds;
  std::optional<Duration> timeout;
  size_t min_nodes = 2;
  Tasks train;
  Tasks evaluate;
  std::string arrays_key = "arrays";
  std::string config_key = "config";
  std::string weight_key = "num-examples";
  std::vector<std::string> warnings;
  std::vector<std::string> unused_functions;

  // For comparing plans: the JSON without the configs, and the configs without their texts. A text
  // may differ between honest sites, because it may be a path or a time.
  std::string settings_json;
  std::string numbers_json;
};

}  // namespace fedagg
