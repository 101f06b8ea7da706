#include "core/aggregate/pipeline.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <fmt/ranges.h>

#include "core/aggregate/rules/built_in.h"
#include "core/aggregate/transforms/built_in.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

// With two updates, no rule can find the faulty one: their median is their mean.
constexpr size_t kMinRobustUpdates = 3;

template <typename Made>
struct Entry {
  std::string_view name;
  Result<Made> (*make)(StageContext&);
};

#define FEDAGG_ENTRY(name, function) {name, function},
constexpr auto kRules = std::to_array<Entry<Rule>>({FEDAGG_RULES(FEDAGG_ENTRY)});
constexpr auto kTransforms =
    std::to_array<Entry<UpdateTransform>>({FEDAGG_TRANSFORMS(FEDAGG_ENTRY)});
#undef FEDAGG_ENTRY

std::vector<std::string_view> NamesIn(const auto& entries) {
  std::vector<std::string_view> names(entries.size());
  std::ranges::transform(entries, names.begin(), [](const auto& entry) { return entry.name; });
  return names;
}

template <typename Made, size_t kCount>
Result<Made> MakeNamed(const std::array<Entry<Made>, kCount>& entries, std::string_view kind,
                       const std::string& name, StageContext& context) {
  const auto* entry = std::ranges::find(entries, name, &Entry<Made>::name);
  if (entry == entries.end()) {
    return Fail("unknown {} '{}': choose from {}", kind, name, fmt::join(NamesIn(entries), ", "));
  }
  context.name = name;
  return entry->make(context);
}

size_t SaturatedProduct(size_t a, size_t b) { return a > kNoLimit / b ? kNoLimit : a * b; }

Status AddPrivacy(const NoiseSpec& spec, Pipeline& pipeline) {
  if (!pipeline.transforms.empty() || !pipeline.rule.bounded) {
    return Fail(
        "differential privacy cannot be combined with {}: one client may move its result by far "
        "more than the noise hides. Use fedavg, trimmed-mean or centered-clipping, with no "
        "pre-aggregator",
        pipeline.Describe());
  }
  FEDAGG_TRY(CheckNoiseSpec(spec));
  pipeline.privacy = spec;
  if (!pipeline.IsRobust()) return {};
  pipeline.rule.max_updates = spec.cohort;
  return {};
}

}  // namespace

Result<Pipeline> Pipeline::Make(const PipelineSpec& spec) {
  if (spec.byzantine > kMaxCount) {
    return Fail("f={} is over the limit of {}", *spec.byzantine, kMaxCount);
  }
  std::vector<std::string> names = spec.pre;
  names.push_back(spec.rule);
  StageContext context{.byzantine = spec.byzantine,
                       .byzantine_spelling = spec.byzantine_spelling,
                       .options = {fmt::to_string(fmt::join(names, " + ")), spec.options},
                       .seed = spec.seed};
  Pipeline pipeline{.needs_exact_buffers = spec.needs_exact_buffers,
                    .buffers = spec.buffers,
                    .buffers_spelling = spec.buffers_spelling,
                    .seed = spec.seed};
  for (const std::string& name : spec.pre) {
    pipeline.transforms.push_back(
        FEDAGG_TRY(MakeNamed(kTransforms, "pre-aggregator", name, context)));
  }
  context.name = spec.rule;
  pipeline.rule = FEDAGG_TRY(spec.make_rule ? spec.make_rule(context)
                                            : MakeNamed(kRules, "rule", spec.rule, context));
  if (pipeline.IsRobust()) pipeline.tolerated = std::max<size_t>(spec.byzantine.value_or(0), 1);
  if (pipeline.IsRobust() && pipeline.rule.needs_majority) {
    pipeline.rule.min_updates = std::max(pipeline.rule.min_updates, kMinRobustUpdates);
  }
  pipeline.streams = pipeline.rule.mean_weight_cap &&
                     std::ranges::all_of(pipeline.transforms, &UpdateTransform::is_per_update);
  if (spec.single_round) pipeline.rule.uses_last_step = false;
  FEDAGG_TRY(context.options.CheckNoneUnknown());
  pipeline.optimizer = FEDAGG_TRY(MakeOptimizer(spec.optimizer, spec.optimizer_options));

  if (spec.privacy) FEDAGG_TRY(AddPrivacy(*spec.privacy, pipeline));

  pipeline.warnings = std::move(context.warnings);
  if (pipeline.IsPlainMean() && spec.byzantine > 0U) {
    pipeline.warnings.push_back(fmt::format(
        "fedavg ignores {}: one faulty client can ruin the model", spec.byzantine_spelling));
  }
  if (pipeline.MinUpdates() > pipeline.MaxUpdates()) {
    return Fail("{} needs {} updates, which is over its limit of {}", pipeline.Describe(),
                pipeline.MinUpdates(), pipeline.MaxUpdates());
  }
  return pipeline;
}

std::string Pipeline::Describe() const {
  std::string text;
  for (const UpdateTransform& transform : transforms) text += transform.description + ", then ";
  return text + rule.description;
}

std::string Pipeline::DescribeWithOptimizer() const {
  return optimizer ? fmt::format("{}, then {}", Describe(), optimizer->description) : Describe();
}

bool Pipeline::MeasuresSteps() const {
  return privacy || rule.uses_reference ||
         std::ranges::any_of(transforms, &UpdateTransform::uses_reference);
}

size_t Pipeline::MinUpdates() const {
  size_t min_updates = rule.min_updates;
  for (const UpdateTransform& transform : std::views::reverse(transforms)) {
    const size_t too_few =
        std::min(SaturatedProduct(min_updates - 1, transform.group_size), kNoLimit - 1);
    min_updates = std::max(too_few + 1, transform.min_updates);
  }
  return min_updates;
}

size_t Pipeline::MaxUpdates() const {
  size_t max_updates = rule.max_updates;
  for (const UpdateTransform& transform : std::views::reverse(transforms)) {
    max_updates =
        std::min(SaturatedProduct(max_updates, transform.group_size), transform.max_updates);
  }
  return max_updates;
}

Status Pipeline::CheckCount(size_t updates) const {
  if (updates < MinUpdates()) {
    return Fail("{} needs {}, got {}", Describe(), Pluralize(MinUpdates(), "update"), updates);
  }
  if (updates > MaxUpdates()) {
    return Fail("{} has a limit of {} updates, got {}", Describe(), MaxUpdates(), updates);
  }
  return {};
}

Result<std::vector<bool>> Pipeline::ChooseBuffers(const Schema& schema,
                                                  const TensorReader& read) const {
  if (buffers) return FindBuffers(buffers, schema);
  const RecognizedBuffers recognized = FEDAGG_TRY(RecognizeBuffers(schema, read));
  const bool matters = needs_exact_buffers || privacy || optimizer || !transforms.empty() ||
                       !rule.is_coordinate_wise;
  const auto spell = [&](const std::vector<bool>& flags) {
    const std::string list = fmt::to_string(fmt::join(PositionsOf(flags), ","));
    return fmt::format(fmt::runtime(buffers_spelling), list.empty() ? "none" : list);
  };
  std::vector<bool> all = recognized.buffers;
  for (const size_t i : recognized.doubtful) all[i] = true;
  if (privacy && !PositionsOf(all).empty()) {
    return Fail(
        "the model seems to have BatchNorm's statistics, which describe a client's data and cannot "
        "be trained with differential privacy. Use GroupNorm or LayerNorm. Or give {} to keep the "
        "initial values of these tensors, or {} if they are weights",
        spell(all), spell({}));
  }
  if (recognized.doubtful.empty() || !matters) return recognized.buffers;
  return Fail(
      "tensors {} may be BatchNorm's means and variances, which must not be treated as weights. If "
      "they are, give {} and if they are weights, give {}",
      fmt::join(recognized.doubtful, ", "), spell(all), spell(recognized.buffers));
}

std::vector<std::string> Pipeline::WarningsFor(const Schema& schema,
                                               const std::vector<bool>& is_buffer) const {
  const auto tensors = schema.tensors();
  const auto is_integer = [](const TensorSpec& tensor) { return IsInteger(tensor.type.dtype); };
  if (privacy && std::ranges::any_of(tensors, is_integer)) {
    return {"with differential privacy, the model's integers keep their initial values"};
  }
  bool any_trained = false;
  for (size_t i = 0; i < tensors.size() && !any_trained; ++i) {
    any_trained = IsFloat(ComponentOf(tensors[i].type.dtype)) && !is_buffer[i];
  }
  if (!any_trained && !IsPlainMean() && !(transforms.empty() && rule.is_median)) {
    return {
        fmt::format("every tensor is an integer or a buffer, so in place of {} there is only the "
                    "median of each value",
                    Describe())};
  }
  return {};
}

std::vector<std::string_view> RuleNames() { return NamesIn(kRules); }
std::vector<std::string_view> TransformNames() { return NamesIn(kTransforms); }

}  // namespace fedagg
