#include "cli/commands/server_flags.h"

#include <fmt/format.h>

#include "cli/commands/method_flags.h"
#include "core/base/units.h"

namespace fedagg::cli {
namespace {

// 2GiB is taken to mean the limit, which is a byte less.
Result<size_t> ParseMessageSize(std::string_view text) {
  const uint64_t size = FEDAGG_TRY(ParseSize(text));
  if (size < 2 * flower::kMaxEnvelopeBytes || size > flower::kMaxMessageBytes + 1) {
    return Fail("'{}' is not from 2MiB to 2GiB", text);
  }
  return std::min<size_t>(size, flower::kMaxMessageBytes);
}

template <typename T>
Flag CountFlag(std::string name, std::string_view help, T& count, uint64_t least = 1) {
  return {std::move(name), "N", fmt::format("{} [{}]", help, count),
          Into(count, WholeNumber(least))};
}

Flag TimeFlag(std::string name, std::string_view help, Duration& time) {
  return {std::move(name), "T", fmt::format("{} [{}]", help, FormatDuration(time)),
          Into(time, PositiveDuration)};
}

}  // namespace

std::vector<Flag> ServerFlags(ServerOptions& options) {
  RunPlan& plan = options.plan;
  MethodSpec& method = options.method;
  return {
      {"listen", "HOST:PORT",
       fmt::format("Where clients join; port 0 takes a free one [{}]",
                   options.listen.address.ToString()),
       Into(options.listen.address, Address::Parse)},
      {"out", "DIR", "The run folder [runs/DATE-TIME]", Into(options.out, NonEmpty)},
      CountFlag("rounds", "Rounds to complete", plan.rounds),
      CountFlag("min-clients", "Clients that must join before round one", plan.min_clients),
      {"clients-per-round", "N", "Cohort size [every free client]",
       Into(plan.clients_per_round, WholeNumber(1))},
      {"quorum", "N", "Fewest accepted updates that make a round [a majority of the cohort]",
       Into(plan.quorum, WholeNumber(1))},
      CountFlag("max-failed-rounds", "Failed rounds in a row that end the run",
                plan.max_failed_rounds),
      RuleFlag(method),
      ByzantineFlag(method),
      PreFlag(method),
      RuleOptionFlag(method),
      {"optimizer", "NAME",
       fmt::format("{} [{}]", fmt::join(OptimizerNames(), ", "), method.optimizer),
       Into(method.optimizer, NonEmpty)},
      PairsFlag("optimizer-option", "A parameter of the optimizer; may be repeated",
                method.optimizer_options),
      BuffersFlag(method),
      BackendFlag(options.backend, "auto takes the faster, and falls back to the CPU"),
      DevicesFlag(options.backend),
      {"initial-model", "FILE", "Start from this safetensors file [ask the strongest client]",
       Into(options.initial_model, NonEmpty)},
      CountFlag("evaluate-every", "Evaluate after every Nth round; 0 for never",
                plan.evaluate_every, 0),
      PairsFlag("fit-config", "Sent with each fit, typed as YAML; may be repeated",
                plan.fit_config),
      {"seed", "N", "The same seed and client names give the same cohorts [random]",
       Into(options.seed, WholeNumber(0, std::numeric_limits<uint64_t>::max()))},
      TimeFlag("round-timeout", "Deadline for a cohort to form, to fit, and to evaluate",
               plan.round_timeout),
      TimeFlag("properties-timeout", "Deadline for properties before round one",
               plan.properties_timeout),
      TimeFlag("join-timeout", "Deadline for --min-clients to join", plan.join_timeout),
      TimeFlag("shutdown-timeout", "Deadline for busy clients to finish at the end",
               plan.shutdown_timeout),
      TimeFlag("keepalive", "Ping interval; a peer silent for twice as long is dropped",
               options.listen.keepalive),
      CountFlag("max-clients", "Most clients connected at once", plan.max_clients),
      {"max-message-size", "SIZE", "Largest message that a client may send [2GiB]",
       Into(options.listen.max_message_bytes, ParseMessageSize)},
  };
}

}  // namespace fedagg::cli
