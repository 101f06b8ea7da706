#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/aggregate/buffers.h"
#include "core/aggregate/optimizer.h"
#include "core/aggregate/rule.h"
#include "core/update/infinity_mask.h"

namespace fedagg {

// A method as the user asks for it.
struct PipelineSpec {
  std::string rule = "fedavg";
  std::optional<size_t> byzantine;
  ScalarMap options;  // Of the rule and the pre-aggregators.
  std::vector<std::string> pre;
  std::string optimizer = "none";
  ScalarMap optimizer_options;
  BufferList buffers;
  std::optional<uint64_t> seed;  // Makes a shuffle repeatable.
  bool single_round = false;     // Then nothing is kept for a next.
  std::string_view byzantine_spelling = "--byzantine F";
  std::string_view buffers_spelling = "--buffers {}";
};

// All that turns a round's updates into the next model: pre-aggregators, a rule and an optimiser.
struct Pipeline {
  // Fails for an unknown name or option, a bad value, or a missing `byzantine`.
  static Result<Pipeline> Make(const PipelineSpec& spec);

  // "bucketing with bucket_size=2, then krum with f=1". It leaves out the optimiser.
  std::string Describe() const;

  // The same, followed by any optimiser.
  std::string DescribeWithOptimizer() const;

  size_t MinUpdates() const;
  size_t MaxUpdates() const;
  Status CheckCount(size_t updates) const;

  // A flag per tensor: the user's list, or else what is recognised in the model. It fails, with the
  // list to give, if some tensors are in doubt and this method would treat them differently.
  Result<std::vector<bool>> ChooseBuffers(const Schema& schema, const TensorReader& read) const;

  // What a user should know before using this on such a model.
  std::vector<std::string> WarningsFor(const Schema& schema,
                                       const std::vector<bool>& is_buffer) const;

  // Whether the rule is meant to withstand faulty clients. No pre-aggregator makes fedavg so.
  bool IsRobust() const { return !rule.linear_weight_cap; }

  // Whether a pre-aggregator or the rule measures steps from the global model.
  bool MeasuresSteps() const;

  Statistic StatisticForBuffers() const {
    return IsLinear() ? Statistic::kWeightedMean : Statistic::kMedian;
  }

  // True for the plain weighted mean, which can take updates one at a time.
  bool IsLinear() const { return pre.empty() && rule.linear_weight_cap; }

  // What a client's claim to some weight counts for.
  double Capped(double weight) const {
    return std::min(weight, rule.linear_weight_cap.value_or(weight));
  }

  std::vector<PreAggregator> pre;
  Rule rule;
  std::optional<Optimizer> optimizer;
  BufferList buffers;
  std::string_view buffers_spelling;
  size_t tolerated = 0;  // The faulty clients that the rule is set for: at least 1 if it is robust.
  std::vector<std::string> warnings;
};

std::vector<std::string_view> RuleNames();
std::vector<std::string_view> PreAggregatorNames();

}  // namespace fedagg
