#include "cli/settings/pipeline_flags.h"

#include <fmt/ranges.h>

namespace fedagg::cli {

Flag RuleFlag(PipelineSpec& spec) {
  return {"rule", "NAME", fmt::format("{} [{}]", fmt::join(RuleNames(), ", "), spec.rule),
          Into(spec.rule, NonEmpty)};
}

Flag ByzantineFlag(PipelineSpec& spec) {
  return {"byzantine", "F", "The most clients that may be faulty; rules that use it require it",
          Into(spec.byzantine, WholeNumber(0))};
}

Flag PreFlag(PipelineSpec& spec) {
  return {"pre", "NAME,...",
          fmt::format("Steps before the rule, in order: {}", fmt::join(TransformNames(), ", ")),
          Into(spec.pre, ListOf(NonEmpty))};
}

Flag RuleOptionFlag(PipelineSpec& spec) {
  return PairsFlag("rule-option", "A parameter of the rule or of --pre; may be repeated",
                   spec.options);
}

Flag BuffersFlag(PipelineSpec& spec) {
  return {"buffers", "NAME,...",
          "Tensors that are statistics, by name (with *) or position, or none [BatchNorm's]",
          Into(spec.buffers, ListOf(NonEmpty))};
}

Flag BackendFlag(BackendOptions& options, std::string_view what_auto_does) {
  return {"backend", "NAME", fmt::format("auto, cpu or cuda; {} [auto]", what_auto_does),
          Into(options.choice, ParseBackendChoice)};
}

Flag DevicesFlag(BackendOptions& options) {
  const auto parse = [](std::string_view text) -> Result<std::vector<int>> {
    constexpr size_t kMaxDevices = 16;
    const auto numbers = FEDAGG_TRY(ListOf(WholeNumber(0, 1023))(text));
    if (numbers.empty() || numbers.size() > kMaxDevices) {
      return Fail("give from 1 to {} GPUs, such as 0,1", kMaxDevices);
    }
    return std::vector<int>(numbers.begin(), numbers.end());
  };
  return {"devices", "N,...", "The GPUs, each of which takes a share of the model [0]",
          Into(options.devices, parse)};
}

}  // namespace fedagg::cli
