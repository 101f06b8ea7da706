#include "core/aggregate/method.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <fmt/ranges.h>

#include "core/aggregate/rules/rules.h"
#include "core/base/text.h"

namespace fedagg {
namespace {

template <typename Made>
struct Entry {
  std::string_view name;
  Result<Made> (*make)(RuleContext&);
};

constexpr auto kRules = std::to_array<Entry<Rule>>({
    {"fedavg", MakeFedAvg},
    {"median", MakeMedian},
    {"trimmed-mean", MakeTrimmedMean},
    {"krum", MakeKrum},
    {"multi-krum", MakeMultiKrum},
    {"bulyan", MakeBulyan},
    {"geometric-median", MakeGeometricMedian},
    {"centered-clipping", MakeCenteredClipping},
    {"meamed", MakeMeaMed},
    {"mda", MakeMda},
    {"monna", MakeMoNna},
    {"caf", MakeCaf},
    {"smea", MakeSmea},
});

constexpr auto kPreAggregators = std::to_array<Entry<PreAggregator>>({
    {"nnm", MakeNnm},
    {"bucketing", MakeBucketing},
    {"clip", MakeClip},
    {"arc", MakeArc},
});

std::vector<std::string_view> NamesIn(const auto& entries) {
  std::vector<std::string_view> names(entries.size());
  std::ranges::transform(entries, names.begin(), [](const auto& entry) { return entry.name; });
  return names;
}

template <typename Made, size_t kCount>
Result<Made> MakeNamed(const std::array<Entry<Made>, kCount>& entries, std::string_view kind,
                       const std::string& name, RuleContext& context) {
  const auto* entry = std::ranges::find(entries, name, &Entry<Made>::name);
  if (entry == entries.end()) {
    return Fail("unknown {} '{}': choose from {}", kind, name, fmt::join(NamesIn(entries), ", "));
  }
  context.name = name;
  return entry->make(context);
}

size_t SaturatedProduct(size_t a, size_t b) { return a > kNoLimit / b ? kNoLimit : a * b; }

}  // namespace

Result<Method> Method::Make(const MethodSpec& spec) {
  if (spec.byzantine > kMostCount) {
    return Fail("f={} is over the limit of {}", *spec.byzantine, kMostCount);
  }
  std::vector<std::string> names = spec.pre;
  names.push_back(spec.rule);
  RuleContext context{.byzantine = spec.byzantine,
                      .byzantine_spelling = spec.byzantine_spelling,
                      .options = {fmt::to_string(fmt::join(names, " + ")), spec.options},
                      .seed = spec.seed};
  Method method{.buffers = spec.buffers};
  for (const std::string& name : spec.pre) {
    method.pre.push_back(FEDAGG_TRY(MakeNamed(kPreAggregators, "pre-aggregator", name, context)));
  }
  method.rule = FEDAGG_TRY(MakeNamed(kRules, "rule", spec.rule, context));
  if (spec.single_round) method.rule.uses_last_step = false;
  FEDAGG_TRY(context.options.CheckNoneUnknown());
  method.optimizer = FEDAGG_TRY(MakeOptimizer(spec.optimizer, spec.optimizer_options));

  method.warnings = std::move(context.warnings);
  if (method.IsLinear() && spec.byzantine > 0U) {
    method.warnings.push_back(fmt::format("fedavg ignores {}: one faulty client can ruin the model",
                                          spec.byzantine_spelling));
  }
  if (method.LeastUpdates() > method.MostUpdates()) {
    return Fail("{} needs {} updates, which is over its limit of {}", method.Describe(),
                method.LeastUpdates(), method.MostUpdates());
  }
  return method;
}

std::string Method::Describe() const {
  std::string text;
  for (const PreAggregator& step : pre) text += step.description + ", then ";
  return text + rule.description;
}

size_t Method::LeastUpdates() const {
  size_t least = rule.least_updates;
  for (const PreAggregator& step : std::views::reverse(pre)) {
    const size_t too_few = std::min(SaturatedProduct(least - 1, step.group_size), kNoLimit - 1);
    least = std::max(too_few + 1, step.least_updates);
  }
  return least;
}

size_t Method::MostUpdates() const {
  size_t most = rule.most_updates;
  for (const PreAggregator& step : std::views::reverse(pre)) {
    most = std::min(SaturatedProduct(most, step.group_size), step.most_updates);
  }
  return most;
}

Status Method::CheckCount(size_t updates) const {
  if (updates < LeastUpdates()) {
    return Fail("{} needs {}, got {}", Describe(), Counted(LeastUpdates(), "update"), updates);
  }
  if (updates > MostUpdates()) {
    return Fail("{} has a limit of {} updates, got {}", Describe(), MostUpdates(), updates);
  }
  return {};
}

std::vector<std::string> Method::WarningsFor(const Schema& schema) const {
  const auto tensors = schema.tensors();
  const auto is_buffer = FindBuffers(buffers, schema);
  bool any_trained = !is_buffer.ok();
  for (size_t i = 0; i < tensors.size() && !any_trained; ++i) {
    any_trained = IsFloat(tensors[i].type.dtype) && !(*is_buffer)[i];
  }
  if (!any_trained && !IsLinear() && !(pre.empty() && rule.is_median)) {
    return {
        fmt::format("every tensor is an integer or a buffer, so in place of {} there is only the "
                    "median of each value",
                    Describe())};
  }
  if (optimizer && !buffers && tensors.size() > 1 && tensors.front().name == "0") {
    return {
        "the tensors have no names, so the optimizer takes them all for weights: if the model has "
        "BatchNorm, list its statistics as buffers; if not, set buffers to none"};
  }
  return {};
}

std::vector<std::string_view> RuleNames() { return NamesIn(kRules); }
std::vector<std::string_view> PreAggregatorNames() { return NamesIn(kPreAggregators); }

}  // namespace fedagg
