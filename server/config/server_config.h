#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "core/aggregate/pipeline.h"
#include "core/backend/loader.h"
#include "core/net/address.h"
#include "proto/flower/limits.h"
#include "server/config/compression_plan.h"
#include "server/config/memory_budget.h"
#include "server/config/run_hooks.h"
#include "server/config/security.h"
#include "server/coordinator/plan.h"
#include "server/store/run_folder.h"

// The settings of a server, as plain data. docs/serve.md describes each field under its flag.
namespace fedagg {

inline constexpr Duration kDefaultStallTimeout = std::chrono::seconds(30);
// A SuperNode starts a Python process for each task, which is slow on a small or busy machine.
inline constexpr Duration kSuperNodePropertiesTimeout = std::chrono::minutes(2);

// For clients that join over gRPC.
struct ListenOptions {
  Address address{"127.0.0.1", 8080};  // Port 0 takes a free port.
  size_t max_message_bytes = flower::kMaxMessageBytes;

  // A peer that is silent for three times this long is dropped. gRPC answers pings by itself, so a
  // client may train for any length of time.
  Duration keepalive = std::chrono::minutes(1);

  // How long a connection may take to authenticate. --properties-timeout sets it too.
  Duration stranger_timeout = RunPlan().properties_timeout;
};

// For clients that join through an MQTT broker, and move their models through an S3 store.
struct BrokerOptions {
  bool operator==(const BrokerOptions&) const = default;

  std::string broker;
  std::filesystem::path password_file;
  std::filesystem::path broker_ca;
  std::filesystem::path certificate;
  std::filesystem::path key;
  bool trusts_acl = false;
  std::string store;
  std::filesystem::path store_ca;
  std::string run_id;
};

// For the status page, the metrics and the operator's commands.
struct HttpOptions {
  // If not set, the server listens on loopback, and every request needs the admin token.
  std::optional<Address> address;
  std::optional<Address> metrics_address;  // Serves only the probes and the public metrics.
  std::optional<std::string> admin_token;  // Accepted in addition to the run folder's own token.
};

// For a run whose plan comes from a Flower app.
struct FlowerOptions {
  std::optional<std::filesystem::path> app;
  ScalarMap run_config;               // Overrides of the app's configuration.
  std::optional<Address> supernodes;  // Where SuperNodes join.

  // The app's plan, if the host program runs the ServerApp itself. Otherwise clients are asked.
  std::optional<std::string> plan;
  // The host program's script, by its path in the app's folder. It is not a part of the app.
  std::optional<std::string> host_script;
};

struct ServerConfig {
  // Whether the user has set this flag. A Flower app's plan sets only the other flags.
  bool IsGiven(std::string_view flag) const { return given_flags.contains(flag); }

  bool IsSecure() const { return secure_aggregation || secure_bucket; }

  RunPlan plan;
  PipelineSpec pipeline;
  CompressionPlan compression;
  PrivacySettings privacy;
  bool secure_aggregation = false;
  std::optional<size_t> secure_bucket;
  BackendOptions backend;
  std::optional<uint64_t> seed;
  std::optional<std::filesystem::path> initial_model;
  std::optional<std::string> evaluate_command;

  std::optional<std::filesystem::path> out;
  size_t keep_checkpoints = kDefaultCheckpoints;

  // If neither of these two is set, the budget follows the memory limit of the process.
  std::optional<MemoryBudget> memory_budget;
  bool unlimited_memory = false;

  ListenOptions listen;
  BrokerOptions broker;
  FlowerOptions flower;
  HttpOptions http;
  SecurityOptions security;
  std::optional<Duration> stall_timeout;  // If not set, each protocol has its own default.

  // The other fields have no flag. Only a program that hosts a server sets them.

  SealedModel initial_parameters;  // An initial model from memory, in place of `initial_model`.
  RunHooks hooks;
  std::set<std::string, std::less<>> given_flags;
  // For the audit log: the text of each flag that was given, and the default of every flag.
  Settings flag_values;
  Settings flag_defaults;

  // The host's own settings, for run.json. A resumed run must have the same `fixed_settings`.
  Settings fixed_settings;
  Settings other_settings;

  // If true, the clients are in this process. The server then opens no socket and writes no file,
  // unless the settings ask for it, and its arithmetic is repeatable even without `deterministic`.
  bool is_simulation = false;
};

}  // namespace fedagg
