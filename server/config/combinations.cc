#include "server/config/combinations.h"

#include <algorithm>
#include <optional>

namespace fedagg {
namespace {

constexpr std::string_view kConcurrency = "--concurrency";
constexpr std::string_view kDeterministic = "--deterministic";
constexpr std::string_view kSelectStrongest = "--select strongest";
constexpr std::string_view kSelectSpeed = "--select speed";
constexpr std::string_view kSelectOort = "--select oort";
constexpr std::string_view kSelectHook = "a select hook";
constexpr std::string_view kOverSelect = "--over-select";
constexpr std::string_view kFairShare = "--fair-share";
constexpr std::string_view kRefresh = "--refresh-properties";
constexpr std::string_view kCommands = "--wait-for-commands";
constexpr std::string_view kFlowerApp = "--flower-app";
constexpr std::string_view kCompress = "--compress";
constexpr std::string_view kPrivacy = "--dp-clip";
constexpr std::string_view kSampling = "--dp-sample-rate";
constexpr std::string_view kSecure = "--secure-aggregation";
constexpr std::string_view kBuckets = "--secure-bucket";
constexpr std::string_view kMqtt = "--mqtt";
constexpr std::string_view kSimulation = "a simulation";

// --rank-by alone makes the policy `strongest`. But it also chooses who gives the first model, so
// it may be given with a feature that chooses clients in another way.
template <Policy kPolicy>
bool Selects(const ServerConfig& config) {
  return config.plan.selection.select == kPolicy;
}

using Config = const ServerConfig&;

constexpr auto kFeatures = std::to_array<Feature>({
    {"a robust rule", [](Config c) { return c.pipeline.rule != "fedavg"; }},
    {"--optimizer", [](Config c) { return c.pipeline.optimizer != "none"; }},
    {kCompress, [](Config c) { return !c.compression.Codecs().empty(); }},
    {"--frozen", [](Config c) { return !c.compression.frozen.empty(); }},
    {kConcurrency, [](Config c) { return c.plan.concurrency.has_value(); }},
    {kDeterministic, [](Config c) { return c.plan.deterministic; }},
    {kSelectStrongest, Selects<Policy::kStrongest>},
    {kSelectSpeed, Selects<Policy::kSpeed>},
    {kSelectOort, Selects<Policy::kOort>},
    {kSelectHook, [](Config c) { return c.plan.selection.by_hook; }},
    {kOverSelect, [](Config c) { return c.plan.selection.over_select > 1; }},
    {kFairShare, [](Config c) { return c.plan.selection.fair_share > 0; }},
    {kRefresh, [](Config c) { return c.plan.selection.refresh_every > 0; }},
    {kCommands, [](Config c) { return c.plan.wait_for_commands; }},
    {kFlowerApp, [](Config c) { return c.flower.app.has_value(); }},
    {kPrivacy, [](Config c) { return c.privacy.is_on(); }},
    {kSampling, [](Config c) { return c.privacy.sample_rate.has_value(); }},
    {kBuckets, [](Config c) { return c.secure_bucket.has_value(); }},
    {kSecure, [](Config c) { return c.IsSecure(); }},
    {kMqtt, [](Config c) { return !c.broker.broker.empty(); }},
    {kSimulation, [](Config c) { return c.is_simulation; }},
});

constexpr auto kConflicts = std::to_array<Conflict>({
    {kDeterministic,
     {kConcurrency, kSelectSpeed, kSelectOort, kOverSelect, kRefresh},
     "the model would depend on timing"},
    {kConcurrency,
     {kSelectStrongest, kSelectSpeed, kSelectOort, kSelectHook, kFairShare},
     "each free place goes to a client at random, so that slow clients count too"},
    {kConcurrency, {kOverSelect}, "no asynchronous round waits for a slow client anyway"},
    {kConcurrency, {kCommands}, "fits last for several rounds, so they cannot pause between them"},
    {kSelectHook,
     {kSelectStrongest, kSelectSpeed, kSelectOort, kFairShare},
     "the hook chooses the whole cohort"},
    {kSelectStrongest, {kSelectSpeed, kSelectOort}, "a run has one policy"},
    {kSelectSpeed, {kSelectOort}, "a run has one policy"},
    {kSimulation, {kCommands, kMqtt}, "it has no network"},
    {kSimulation, {kFlowerApp}, "it makes its clients itself"},
    {kPrivacy,
     {kSelectOort, kSelectHook},
     "the choice of clients may depend on their private data"},
    {kPrivacy,
     {kSelectStrongest, kSelectSpeed, kOverSelect, kFairShare},
     "one client could change the cohorts of rounds that it is not in"},
    {kPrivacy, {kConcurrency}, "an asynchronous step is weighed by the clients' examples"},
    {kPrivacy, {kFlowerApp}, "a client gives the app's plan, and so would set the terms"},
    {kPrivacy, {kBuckets}, "the noise is for the sum of one cohort"},
    {kSampling, {kDeterministic}, "secret coins alone must choose the cohort"},
    {kSampling,
     {kSecure},
     "a secure round shows its size to its clients, and fails if that is small"},
    {kSecure, {kCompress}, "masked steps cannot be compressed, and all need the same exact model"},
    {kSecure, {kConcurrency}, "the clients of one sum must train from the same model"},
    {kSecure, {kSimulation}, "its clients are in the server's own process"},
});

std::optional<std::string_view> ConflictOf(std::string_view first, std::string_view second) {
  for (const auto& [feature, others, reason] : kConflicts) {
    if (feature != first && feature != second) continue;
    if (std::ranges::find(others, feature == first ? second : first) != others.end()) return reason;
  }
  return std::nullopt;
}

}  // namespace

std::span<const Feature> Features() { return kFeatures; }
std::span<const Conflict> Conflicts() { return kConflicts; }

Status CheckCombinations(const ServerConfig& config) {
  for (size_t i = 0; i < kFeatures.size(); ++i) {
    if (!kFeatures[i].is_used(config)) continue;
    for (const Feature& other : Features().subspan(i + 1)) {
      const auto reason = ConflictOf(kFeatures[i].name, other.name);
      if (!reason || !other.is_used(config)) continue;
      return Fail("{} cannot be combined with {}: {}", kFeatures[i].name, other.name, *reason);
    }
  }
  return {};
}

bool DependsOnTiming(const ServerConfig& config) {
  return std::ranges::any_of(kFeatures, [&](const Feature& feature) {
    return feature.is_used(config) && ConflictOf(kDeterministic, feature.name);
  });
}

}  // namespace fedagg
