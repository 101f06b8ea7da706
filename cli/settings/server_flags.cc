#include "cli/settings/server_flags.h"

#include <algorithm>
#include <functional>
#include <set>

#include <fmt/ranges.h>

#include "cli/settings/compression_flags.h"
#include "cli/settings/pipeline_flags.h"
#include "cli/settings/privacy_flags.h"
#include "cli/settings/record_uses.h"
#include "cli/settings/selection_flags.h"
#include "core/text/units.h"
#include "proto/limits.h"
#include "server/config/task_config.h"
#include "server/control/control_file.h"
#include "server/flower_app/project.h"

namespace fedagg::cli {
namespace {

// The real limit is one byte less than 2 GiB, but the user may write 2GiB for it.
Result<size_t> ParseMessageSize(std::string_view text) {
  const uint64_t size = FEDAGG_TRY(ParseSize(text));
  if (size < 2 * kMaxEnvelopeBytes || size > flower::kMaxMessageBytes + 1) {
    return Fail("'{}' is not from 2MiB to 2GiB", text);
  }
  return std::min<size_t>(size, flower::kMaxMessageBytes);
}

Status SetBudget(ServerConfig& config, std::string_view text) {
  config.memory_budget.reset();
  config.unlimited_memory = text == "none";
  if (config.unlimited_memory) return {};
  const uint64_t size = FEDAGG_TRY(ParseSize(text));
  if (size < MemoryBudget::kMin)
    return Fail("'{}' is under {}", text, FormatSize(MemoryBudget::kMin));
  config.memory_budget = MemoryBudget{size};
  return {};
}

Status SetStallTimeout(ServerConfig& config, std::string_view text) {
  const Duration timeout = FEDAGG_TRY(ParseDuration(text));
  if (timeout < std::chrono::seconds(1)) return Fail("'{}' is under 1s", text);
  config.stall_timeout = timeout;
  return {};
}

Result<std::string> ParseRoundKey(std::string_view text) {
  FEDAGG_TRY(CheckKeyText(text));
  FEDAGG_TRY(CheckKeySize(text));
  return std::string(text);
}

Flag TaskConfigFlag(std::string name, std::string help, ScalarMap& config) {
  return PairsFlag(std::move(name), std::move(help), config, "KEY=VALUE", CheckKeySize);
}

// The keys are sorted, without repeats and without kRoundKey.
Result<std::vector<std::string>> ParseRoundKeys(std::string_view text) {
  const std::vector<std::string> typed = FEDAGG_TRY(ListOf(ParseRoundKey)(text));
  std::set<std::string> keys(typed.begin(), typed.end());
  keys.erase(std::string(kRoundKey));
  return std::vector<std::string>(keys.begin(), keys.end());
}

Result<bool> ParseEvaluateOnAll(std::string_view text) {
  if (text != "cohort" && text != "all") return Fail("'{}' is not cohort or all", text);
  return text == "all";
}

Setter MonitoredMetricSetter(MonitoredMetric& monitored, bool maximize) {
  return [&monitored, maximize](std::string_view text) -> Status {
    if (monitored.chosen && monitored.maximize != maximize)
      return Fail("give --minimize or --maximize, not both");
    monitored.figure = FEDAGG_TRY(NonEmpty(text));
    monitored.maximize = maximize;
    monitored.chosen = true;
    return {};
  };
}

template <typename T>
Flag CountFlag(std::string name, std::string_view help, T& count, uint64_t min = 1) {
  return {std::move(name), "N", fmt::format("{} [{}]", help, count), Into(count, WholeNumber(min))};
}

Flag TimeFlag(std::string name, std::string_view help, Duration& time) {
  return {std::move(name), "T", fmt::format("{} [{}]", help, FormatDuration(time)),
          Into(time, PositiveDuration)};
}

std::vector<Flag> RunFlags(ServerConfig& config) {
  RunPlan& plan = config.plan;
  PipelineSpec& pipeline = config.pipeline;
  return {
      {"listen", "HOST:PORT",
       fmt::format("Where clients join; port 0 takes a free one [{}]",
                   config.listen.address.ToString()),
       Into(config.listen.address, Address::Parse)},
      {"out", "DIR", "The run folder; a run that it holds is resumed [runs/DATE-TIME]",
       Into(config.out, NonEmpty)},
      CountFlag("rounds", "Rounds to complete", plan.rounds),
      CountFlag("min-clients", "Clients that must join before round one", plan.min_clients),
      {"clients-per-round", "N", "Cohort size [every free client]",
       Into(plan.clients_per_round, WholeNumber(1))},
      {"concurrency", "N",
       "Asynchronous rounds: so many clients train at once [synchronous rounds]",
       Into(plan.concurrency, WholeNumber(1))},
      {"max-staleness", "N", "Drop an update whose model is more rounds old than this [no limit]",
       Into(plan.max_staleness, WholeNumber(0))},
      {"quorum", "N", "Fewest accepted updates that make a round [a majority of the cohort]",
       Into(plan.quorum, WholeNumber(1))},
      CountFlag("max-failed-rounds", "Failed rounds in a row that end the run",
                plan.max_failed_rounds),
      RuleFlag(pipeline),
      ByzantineFlag(pipeline),
      PreFlag(pipeline),
      RuleOptionFlag(pipeline),
      {"optimizer", "NAME",
       fmt::format("{} [{}]", fmt::join(OptimizerNames(), ", "), pipeline.optimizer),
       Into(pipeline.optimizer, NonEmpty)},
      PairsFlag("optimizer-option", "A parameter of the optimizer; may be repeated",
                pipeline.optimizer_options),
      BuffersFlag(pipeline),
      BackendFlag(config.backend, "auto takes the faster, and falls back to the CPU"),
      DevicesFlag(config.backend),
      {"initial-model", "PATH",
       "A model file, a shard index or a pretrained folder [ask the strongest client]",
       Into(config.initial_model, NonEmpty)},
      TaskConfigFlag("fit-config", "Sent with each fit, typed as YAML; may be repeated",
                     plan.fit_config),
      {"round-key", "NAME,...", "More keys that carry the round's number, besides server_round",
       Into(plan.round_keys, ParseRoundKeys)},
      {"seed", "N", "The same seed and client names give the same cohorts [random]",
       Into(config.seed, WholeNumber(0, std::numeric_limits<uint64_t>::max()))},
      {"deterministic", "", "The same seed and named clients give the same model, byte for byte",
       Into(plan.deterministic, TrueOrFalse)},
      CountFlag("keep-checkpoints", "How many of the last rounds' checkpoints to keep",
                config.keep_checkpoints, 2),
  };
}

std::vector<Flag> EvaluationFlags(ServerConfig& config) {
  MonitoredMetric& monitored = config.plan.monitored;
  return {
      CountFlag("evaluate-every", "Clients evaluate after every Nth round; 0 for never",
                config.plan.evaluate_every, 0),
      {"evaluate-on", "WHO", "The clients that evaluate: the round's cohort, or all [cohort]",
       Into(config.plan.evaluate_on_all, ParseEvaluateOnAll)},
      TaskConfigFlag("evaluate-config", "Sent with each evaluation, typed as YAML; may be repeated",
                     config.plan.evaluate_config),
      {"evaluate-command", "COMMAND", "A shell command that prints JSON metrics of $FEDAGG_MODEL",
       Into(config.evaluate_command, NonEmpty)},
      {"minimize", "FIGURE", "What makes a model the best: loss, a metric, or server.METRIC [loss]",
       MonitoredMetricSetter(monitored, false)},
      {"maximize", "FIGURE", "The same, where more is better",
       MonitoredMetricSetter(monitored, true)},
      {"patience", "N", "Stop after so many evaluations without improvement [never]",
       Into(monitored.patience, WholeNumber(1))},
      {"min-delta", "X", "An improvement must be more than this [0]",
       Into(monitored.min_delta, NumberFromZero)},
  };
}

std::vector<Flag> OperatorFlags(ServerConfig& config) {
  return {
      LogFormatFlag(),
      {"http", "HOST:PORT", "Serve the status page and /metrics there; port 0 takes a free one",
       Into(config.http.address, Address::Parse)},
      {"metrics", "HOST:PORT",
       "Serve only /metrics and the probes there, with nothing of any client",
       Into(config.http.metrics_address, Address::Parse)},
      {"wait-for-commands", "", "Take each step only when 'fedagg ctl' says so",
       Into(config.plan.wait_for_commands, TrueOrFalse)},
      {"admin-token-file", "FILE", "Holds a token for giving commands over --http",
       Into(config.http.admin_token, http::ReadAdminToken)},
  };
}

std::vector<Flag> SecurityFlags(SecurityOptions& security) {
  return {
      {"certs", "DIR", "A folder that 'fedagg certs' made; it sets the next four",
       Into(security.certs, NonEmpty)},
      {"tls-cert", "FILE", "The server's certificate, in PEM",
       Into(security.certificate, NonEmpty)},
      {"tls-key", "FILE", "Its key", Into(security.key, NonEmpty)},
      {"client-ca", "FILE", "The CA of clients' certificates",
       Into(security.client_authority, NonEmpty)},
      {"roster", "FILE", "The tokens and certificates that may join; read again when it changes",
       Into(security.roster, NonEmpty)},
      {"insecure", "",
       "Listen, or use a broker or store, beyond loopback without TLS and authentication",
       Into(security.insecure, TrueOrFalse)},
  };
}

std::vector<Flag> BrokerFlags(BrokerOptions& config) {
  return {
      {"mqtt", "URL", "Also take clients through this broker: mqtt://HOST:PORT, or mqtts://",
       Into(config.broker, NonEmpty)},
      {"s3", "URL", "And their models through this bucket, with keys as for Amazon's tools",
       Into(config.store, NonEmpty)},
      {"run-id", "NAME", "What this run is called at those two", Into(config.run_id, NonEmpty)},
      {"mqtt-password-file", "FILE", "Holds the password at the broker [$FEDAGG_MQTT_PASSWORD]",
       Into(config.password_file, NonEmpty)},
      {"mqtt-ca", "FILE", "The CA to trust for the broker [the system's]",
       Into(config.broker_ca, NonEmpty)},
      {"mqtt-cert", "FILE", "A certificate to show the broker", Into(config.certificate, NonEmpty)},
      {"mqtt-key", "FILE", "Its key", Into(config.key, NonEmpty)},
      {"mqtt-trust-acl", "", "Do not test the broker's ACL at the start",
       Into(config.trusts_acl, TrueOrFalse)},
      {"s3-ca", "FILE", "The CA to trust for the store [$AWS_CA_BUNDLE, or the system's]",
       Into(config.store_ca, NonEmpty)},
  };
}

// Splits text such as `a=1 b="two words"` at its spaces, as `flwr run` does. If a part is not a
// pair, the whole text is one pair whose value has spaces.
std::vector<std::string_view> SplitPairs(std::string_view text) {
  std::vector<std::string_view> pairs;
  char quote = 0;
  for (size_t begin = 0, end = 0; end <= text.size(); ++end) {
    const char letter = end < text.size() ? text[end] : ' ';
    if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (quote == 0 && letter == ' ') {
      if (end > begin) pairs.push_back(text.substr(begin, end - begin));
      begin = end + 1;
    }
  }
  const auto is_pair = [](std::string_view part) { return part.find('=') != part.npos; };
  if (quote != 0 || pairs.empty() || !std::ranges::all_of(pairs, is_pair)) return {text};
  return pairs;
}

std::vector<Flag> FlowerFlags(FlowerOptions& flower) {
  Flag run_config = PairsFlag("run-config", "Overrides the app's configuration; may be repeated",
                              flower.run_config);
  run_config.set = [&flower, set_one = run_config.set](std::string_view text) -> Status {
    if (text.ends_with(".toml") && text.find('=') == text.npos) {
      const ScalarMap from_file = FEDAGG_TRY(ReadRunConfig(text));
      for (const auto& [key, value] : from_file) flower.run_config[key] = value;
      return {};
    }
    for (const std::string_view pair : SplitPairs(text)) FEDAGG_TRY(set_one(pair));
    return {};
  };
  return {
      {"flower-app", "PATH", "A Flower app's folder or .fab; its ServerApp gives the defaults",
       Into(flower.app, NonEmpty)},
      run_config,
      {"supernodes", "HOST:PORT", "Where flower-supernode joins; port 0 takes a free one",
       Into(flower.supernodes, Address::Parse)},
  };
}

std::vector<Flag> LimitFlags(ServerConfig& config) {
  RunPlan& plan = config.plan;
  return {
      TimeFlag("round-timeout", "Deadline for a cohort to form, to fit, and to evaluate",
               plan.round_timeout),
      {"properties-timeout", "T",
       fmt::format("Deadline for properties before a round [{}; with --supernodes, {}]",
                   FormatDuration(plan.properties_timeout),
                   FormatDuration(kSuperNodePropertiesTimeout)),
       [&config](std::string_view text) -> Status {
         config.plan.properties_timeout = FEDAGG_TRY(PositiveDuration(text));
         config.listen.stranger_timeout = config.plan.properties_timeout;
         return {};
       }},
      TimeFlag("join-timeout", "Deadline for --min-clients to join", plan.join_timeout),
      TimeFlag("shutdown-timeout", "Deadline for busy clients to finish at the end",
               plan.shutdown_timeout),
      {"stall-timeout", "T",
       fmt::format("How long a native client may be silent, or a transfer stand still [{}]",
                   FormatDuration(kDefaultStallTimeout)),
       std::bind_front(SetStallTimeout, std::ref(config))},
      TimeFlag("keepalive", "A peer that is silent for three times this is dropped",
               config.listen.keepalive),
      CountFlag("max-clients", "Most clients connected at once", plan.max_clients),
      {"max-message-size", "SIZE", "Largest message that a client may send [2GiB]",
       Into(config.listen.max_message_bytes, ParseMessageSize)},
      {"memory-budget", "SIZE",
       "Most bytes of updates in memory, or none [what the machine or container allows]",
       std::bind_front(SetBudget, std::ref(config))},
  };
}

}  // namespace

std::vector<Flag> ServerFlags(ServerConfig& config) {
  std::vector<Flag> flags;
  for (const auto& group :
       {OperatorFlags(config), RunFlags(config), SelectionFlags(config.plan.selection),
        CompressionFlags(config.compression), PrivacyFlags(config), EvaluationFlags(config),
        FlowerFlags(config.flower), SecurityFlags(config.security), BrokerFlags(config.broker),
        LimitFlags(config)}) {
    std::ranges::copy(group, std::back_inserter(flags));
  }
  for (Flag& flag : flags) RecordUses(flag, config);
  return flags;
}

}  // namespace fedagg::cli
