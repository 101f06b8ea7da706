#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/broker_options.h"
#include "cli/security.h"
#include "core/aggregate/method.h"
#include "core/backend/loader.h"
#include "server/coordinator/plan.h"
#include "server/http/site.h"
#include "server/runtime/run_folder.h"

namespace fedagg::cli {

struct ServerOptions {
  ListenOptions listen;
  http::SiteOptions http;
  SecurityOptions security;
  BrokerOptions broker;
  RunPlan plan;
  MethodSpec method;
  BackendOptions backend;
  std::optional<uint64_t> seed;
  std::optional<std::filesystem::path> out;
  std::optional<std::filesystem::path> initial_model;
  std::optional<std::string> evaluate_command;
  size_t keep_checkpoints = kDefaultCheckpoints;
};

// Fails for options that contradict one another, and warns of those that are likely slips.
Status CheckPlan(const ServerOptions& options, const Method& method);

// What a run must keep from one start to the next. `initial_model` is null if there is none.
Settings SettingsOf(const ServerOptions& options, const Model* initial_model);

// The figure by which models are compared.
void CopyGoal(const Settings& from, Settings& to);

// Names the first that differs. The seed and the initial model may be left out the second time.
Status CheckSameSettings(const Settings& stored, const Settings& given);

}  // namespace fedagg::cli
