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
  bool unlimited_memory = false;   // Else a budget that is not given follows the process's limit.
  bool has_stall_timeout = false;  // The user gave one.
  size_t keep_checkpoints = kDefaultCheckpoints;
};

// Fails for options that contradict one another, and warns of those that are likely slips.
Status CheckPlan(const ServerOptions& options, const Method& method);

}  // namespace fedagg::cli
