#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/aggregate/buffers.h"
#include "core/aggregate/optimizers/optimizer.h"
#include "core/aggregate/privacy/privacy_stage.h"
#include "core/aggregate/rules/rule.h"
#include "core/aggregate/transforms/transform.h"
#include "core/update/infinity_mask.h"

namespace fedagg {

// The user's settings for a pipeline, not yet checked.
struct PipelineSpec {
  std::string rule = "fedavg";
  std::optional<size_t> byzantine;
  ScalarMap options;             // The rule and the transforms share these options.
  std::vector<std::string> pre;  // The names of the transforms, in order.
  std::string optimizer = "none";
  ScalarMap optimizer_options;
  std::optional<NoiseSpec> privacy;  // Set for differential privacy.
  BufferList buffers;
  std::optional<uint64_t> seed;  // Makes the random choices of the stages repeatable.
  bool single_round = false;     // If true, the rule keeps no state for a next round.
  // Set it if something outside the pipeline treats buffers and weights differently.
  bool needs_exact_buffers = false;
  // How the caller's user writes these two settings. Error messages quote them.
  std::string_view byzantine_spelling = "--byzantine F";
  std::string_view buffers_spelling = "--buffers {}";
  // Makes a rule that is not built in. `rule` is then only its name.
  std::function<RuleFactory> make_rule;
};

// The stages that turn the updates of a round into the next model: any transforms, one rule, and an
// optional optimiser. This is only a checked description. PipelineRunner runs the stages and holds
// their state.
struct Pipeline {
  // Fails for an unknown name or option, a bad value, or a missing `byzantine`.
  static Result<Pipeline> Make(const PipelineSpec& spec);

  // Describes the transforms and the rule: "bucketing with bucket_size=2, then krum with f=1".
  std::string Describe() const;

  // Like Describe, but also names the optimiser if there is one.
  std::string DescribeWithOptimizer() const;

  // The limits on the number of updates in a round.
  size_t MinUpdates() const;
  size_t MaxUpdates() const;
  Status CheckCount(size_t updates) const;

  // Returns for each tensor whether it is a buffer. Without a list from the user, buffers are
  // recognised in the model. That fails if some tensors are ambiguous and the answer matters to
  // this pipeline. The error then shows the lists that the user can give. With differential
  // privacy it fails for any buffer that the user has not listed.
  Result<std::vector<bool>> ChooseBuffers(const Schema& schema, const TensorReader& read) const;

  // Returns warnings about using this pipeline on a model with this schema.
  std::vector<std::string> WarningsFor(const Schema& schema,
                                       const std::vector<bool>& is_buffer) const;

  // Whether the rule is meant to withstand faulty clients. No transform makes fedavg robust.
  bool IsRobust() const { return !rule.mean_weight_cap; }

  // Whether the rule is the weighted mean, and there is no transform.
  bool IsPlainMean() const { return transforms.empty() && rule.mean_weight_cap; }

  // Whether a transform or the rule measures steps from the global model.
  bool MeasuresSteps() const;

  // How buffers and integers are aggregated. They bypass the transforms and the rule, so a mean
  // would let an attacker bypass those stages too.
  Statistic StatisticForBuffers() const {
    return IsPlainMean() ? Statistic::kWeightedMean : Statistic::kMedian;
  }

  // Applies the rule's limit, if any, to the weight that a client reports.
  double Capped(double weight) const {
    return std::min(weight, rule.mean_weight_cap.value_or(weight));
  }

  std::vector<UpdateTransform> transforms;
  Rule rule;
  std::optional<NoiseSpec> privacy;  // Clips each update before the rule, and adds noise after it.
  std::optional<Optimizer> optimizer;

  // Whether an Aggregator adds each update to a sum and releases it, instead of holding the updates
  // until the round ends. Make sets this if the rule is the weighted mean and every transform works
  // on one update at a time. A caller may clear it, but must not set it.
  bool streams = false;
  bool needs_exact_buffers = false;

  BufferList buffers;
  std::string_view buffers_spelling;
  std::optional<uint64_t> seed;
  // The number of faulty clients that the rule is set for. It is at least 1 for a robust rule.
  size_t tolerated = 0;
  std::vector<std::string> warnings;  // About settings that are valid, but probably a mistake.
};

std::vector<std::string_view> RuleNames();
std::vector<std::string_view> TransformNames();

}  // namespace fedagg
