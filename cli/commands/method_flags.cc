#include "cli/commands/method_flags.h"

#include <fmt/ranges.h>

namespace fedagg::cli {

Flag RuleFlag(MethodSpec& method) {
  return {"rule", "NAME", fmt::format("{} [{}]", fmt::join(RuleNames(), ", "), method.rule),
          Into(method.rule, NonEmpty)};
}

Flag ByzantineFlag(MethodSpec& method) {
  return {"byzantine", "F", "The most clients that may be faulty; rules that use it require it",
          Into(method.byzantine, WholeNumber(0))};
}

Flag PreFlag(MethodSpec& method) {
  return {"pre", "NAME,...",
          fmt::format("Steps before the rule, in order: {}", fmt::join(PreAggregatorNames(), ", ")),
          Into(method.pre, ListOf(NonEmpty))};
}

Flag RuleOptionFlag(MethodSpec& method) {
  return PairsFlag("rule-option", "A parameter of the rule or of --pre; may be repeated",
                   method.options);
}

Flag BuffersFlag(MethodSpec& method) {
  return {"buffers", "NAME,...",
          "Tensors that are statistics, by name (with *) or position, or none [BatchNorm's]",
          Into(method.buffers, ListOf(NonEmpty))};
}

Flag BackendFlag(BackendOptions& options, std::string_view what_auto_does) {
  return {"backend", "NAME", fmt::format("auto, cpu or cuda; {} [auto]", what_auto_does),
          Into(options.choice, ParseBackendChoice)};
}

Flag DevicesFlag(BackendOptions& options) {
  const auto parse = [](std::string_view text) -> Result<std::vector<int>> {
    constexpr size_t kMostDevices = 16;
    const auto numbers = FEDAGG_TRY(ListOf(WholeNumber(0, 1023))(text));
    if (numbers.empty() || numbers.size() > kMostDevices) {
      return Fail("give from 1 to {} GPUs, such as 0,1", kMostDevices);
    }
    return std::vector<int>(numbers.begin(), numbers.end());
  };
  return {"devices", "N,...", "The GPUs, each of which takes a share of the model [0]",
          Into(options.devices, parse)};
}

Status CheckDevices(const BackendOptions& options) {
  if (options.devices.empty() || options.choice != BackendChoice::kCpu) return {};
  return Fail("--devices names GPUs, but only the CPU is to be used: add --backend cuda");
}

}  // namespace fedagg::cli
