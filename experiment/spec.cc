#include "experiment/spec.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "core/net/url.h"
#include "core/system/environment.h"
#include "core/text/parse.h"
#include "core/text/text.h"
#include "core/yaml/yaml.h"
#include "server/control/control_client.h"

namespace fedagg::experiment {
namespace {

namespace fs = std::filesystem;
using Kind = YamlNode::Kind;
using Read = std::function<Status(const YamlNode&)>;

using Choices = std::span<const std::string_view>;

constexpr auto kModes = std::to_array<std::string_view>({"seq", "parallel"});
constexpr auto kExposures = std::to_array<std::string_view>({"Route", "NodePort", "LoadBalancer"});
constexpr auto kPullPolicies = std::to_array<std::string_view>({"Always", "IfNotPresent", "Never"});
constexpr auto kCpuUnits = std::to_array<std::string_view>({"", "m"});
constexpr auto kByteUnits =
    std::to_array<std::string_view>({"k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"});

struct Key {
  std::string_view name;
  Read read;
};

template <typename Target, typename Parser>
Read Value(Target& target, Parser parse) {
  return [set = Into(target, parse)](const YamlNode& node) -> Status {
    return set(FEDAGG_TRY(TextOf(node)));
  };
}

template <typename Parser>
Read Values(std::vector<std::string>& target, Parser parse) {
  return [&target, parse](const YamlNode& node) -> Status {
    if (node.kind != Kind::kList) return Fail("expected a list, such as [a, b]");
    target.clear();
    for (const YamlNode* item : node.items) {
      FEDAGG_TRY(Value(target.emplace_back(), parse)(*item));
    }
    return {};
  };
}

// Accepts one of `choices` in upper or lower case, and returns it as `choices` spells it.
auto OneOf(Choices choices) {
  return [choices](std::string_view text) -> Result<std::string> {
    for (const std::string_view word : choices) {
      if (LowerCase(word) == LowerCase(text)) return std::string(word);
    }
    return Fail("'{}' is not one of {}", text, fmt::join(choices, ", "));
  };
}

auto Quantity(Choices units, std::string_view examples) {
  return [units, examples](std::string_view text) -> Result<std::string> {
    const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
    const bool has_unit = std::ranges::count(units, text.substr(digits)) > 0;
    if (has_unit && ParseNumber<double>(text.substr(0, digits)) > 0.0) return std::string(text);
    return Fail("'{}' is not an amount such as {}", text, examples);
  };
}

Result<std::string> Utf8Text(std::string_view text) {
  if (IsUtf8(text) && text.find('\0') == std::string_view::npos) return std::string(text);
  return Fail("'{}' is not text in UTF-8", text);
}

Result<std::string> NonEmptyText(std::string_view text) {
  return Utf8Text(FEDAGG_TRY(NonEmpty(text)));
}

Result<std::string> ObjectName(std::string_view text) {
  const bool plain = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == text.npos;
  if (plain && !text.empty() && !text.starts_with('-')) return std::string(text);
  return Fail("'{}' is not a Kubernetes name, of small letters, digits and dashes", text);
}

Result<std::string> HostName(std::string_view text) {
  const bool is_ipv6 = std::ranges::count(text, ':') > 1;
  if (!text.empty() && PercentEncoded(text, is_ipv6 ? ":" : "") == text) return std::string(text);
  return Fail("'{}' is not a host's name or address, without a port", text);
}

Read Labels(std::map<std::string, std::string>& labels) {
  return [&labels](const YamlNode& map) -> Status {
    if (map.kind != Kind::kMap) return Fail("expected lines such as 'label: value'");
    for (const YamlNode::Entry& entry : map.entries) {
      const std::string label = FEDAGG_TRY(NonEmptyText(entry.key));
      FEDAGG_TRY(Value(labels[label], Utf8Text)(*entry.value));
    }
    return {};
  };
}

Result<std::string> FolderName(std::string_view text) {
  if (text.size() <= 100 && text.find('/') == text.npos && EscapeControl(text) == text) {
    return NonEmpty(text);
  }
  return Fail("'{}' will name a folder, so it takes up to 100 bytes of text with no slash", text);
}

Result<Exposure> ParseExposure(std::string_view text) {
  const std::string word = FEDAGG_TRY(OneOf(kExposures)(text));
  if (word == "Route") return Exposure::kRoute;
  return word == "NodePort" ? Exposure::kNodePort : Exposure::kLoadBalancer;
}

Status EndWithStop(std::vector<std::string>& steps) {
  if (steps.empty() || steps.back() != "stop") steps.emplace_back("stop");
  if (std::ranges::count(steps, "stop") > 1) return Fail("no command can follow STOP");
  return {};
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): it never destroys an initializer list.
class SpecReader {
 public:
  explicit SpecReader(fs::path path) : path_(std::move(path)) {}

  Result<Series> ReadSeries(const YamlNode& document) {
    Series series;
    Spec defaults;
    const YamlNode* list = nullptr;  // Read last, so that the defaults apply wherever they are.
    std::string mode = "seq";
    std::vector<Key> default_keys = ExperimentKeys(defaults);
    default_keys.push_back({"exec_mode", Value(mode, OneOf(kModes))});
    const Read keep = [&](const YamlNode& node) {
      list = &node;
      return Status();
    };
    FEDAGG_TRY(Map({{"cluster", Map(ClusterKeys(defaults))},
                    {"experiments",
                     Map({{"default", Map(default_keys)}, {"experiment_list", keep}})}})(document));
    if (list == nullptr) return Fail("there is no experiments.experiment_list");
    FEDAGG_TRY(ForEach(*list, [&](const YamlNode& node) {
                 return ReadExperiment(node, mode, series.experiments.emplace_back(defaults));
               }).In("experiment_list"));
    series.parallel = mode == "parallel";
    return series;
  }

  // The position of the entry that was read last, for an error message.
  std::string line() const { return LineOf(path_, line_); }

 private:
  Status ReadExperiment(const YamlNode& node, const std::string& series_mode, Spec& spec) {
    // An experiment that merges `default` with << has the key exec_mode too.
    std::string mode = series_mode;
    std::vector<Key> keys = ExperimentKeys(spec);
    keys.push_back({"exec_mode", Value(mode, OneOf(kModes))});
    FEDAGG_TRY(Map(keys)(node));
    line_ = node.line;
    if (mode != series_mode) return Fail("exec_mode can only be set in experiments.default");
    if (spec.staging.empty()) return Fail("staging_dir is required");
    if (spec.contexts.empty()) return Fail("cluster_list is required");
    return EndWithStop(spec.steps);
  }

  Status ReadContexts(const YamlNode& list, std::vector<KubeContext>& contexts) {
    contexts.clear();
    return ForEach(list, [&](const YamlNode& node) -> Status {
      KubeContext& kube_context = contexts.emplace_back();
      FEDAGG_TRY(Map({{"context_name", Value(kube_context.context, NonEmptyText)},
                      {"namespace", Value(kube_context.name_space, ObjectName)}})(node));
      return kube_context.context.empty() ? Fail("context_name is required") : Status();
    });
  }

  std::vector<Key> ClusterKeys(Spec& spec) {
    std::vector<Key> party = ResourceKeys(spec.party);
    party.push_back({"image", Value(spec.party_image, NonEmptyText)});
    party.push_back({"command", Values(spec.party_command, Utf8Text)});
    return {{"kube_config_location", Path(spec.kubeconfig)},
            {"kubectl", Value(spec.kubectl, NonEmptyText)},
            {"image_pull_policy", Value(spec.pull_policy, OneOf(kPullPolicies))},
            {"image_pull_secrets", Values(spec.pull_secrets, ObjectName)},
            {"agg_pod", Map(ResourceKeys(spec.aggregator))},
            {"party_pod", Map(party)}};
  }

  static std::vector<Key> ResourceKeys(Resources& resources) {
    const auto bytes = Quantity(kByteUnits, "4Gi or 500Mi");
    return {{"cpu", Value(resources.cpu, Quantity(kCpuUnits, "2 or 500m"))},
            {"memory", Value(resources.memory, bytes)},
            {"mem", Value(resources.memory, bytes)},
            {"disk", Value(resources.disk, bytes)},
            {"node_selector", Labels(resources.nodes)},
            {"gpu", Value(resources.gpus, WholeNumber(0, 64))}};
  }

  std::vector<Key> ExperimentKeys(Spec& spec) {
    const auto step = OneOf(kCommandNames);
    return {{"name", Value(spec.name, FolderName)},
            {"image_name", Value(spec.image, NonEmptyText)},
            {"staging_dir", Path(spec.staging)},
            {"num_trials", Value(spec.trials, WholeNumber(1, 10'000))},
            {"num_parties", Value(spec.parties, WholeNumber(1, kMaxParties))},
            {"commands", Map({{"aggregator", Values(spec.steps, step)}})},
            {"cluster_list",
             [this, &spec](const YamlNode& list) { return ReadContexts(list, spec.contexts); }},
            {"data", Map({{"pvc_name", Value(spec.claim, ObjectName)},
                          {"shared", Value(spec.shared_data, TrueOrFalse)}})},
            {"expose", Value(spec.exposure, ParseExposure)},
            {"host", Value(spec.host, HostName)},
            {"start_timeout", Value(spec.start_timeout, PositiveDuration)},
            {"command_timeout", Value(spec.command_timeout, PositiveDuration)}};
  }

  // A key without a value keeps its default.
  Read Map(std::vector<Key> keys) {
    return [this, keys = std::move(keys)](const YamlNode& map) -> Status {
      if (map.kind != Kind::kMap && map.kind != Kind::kNull) {
        return Fail("expected lines such as 'key: value'");
      }
      std::set<std::string_view> seen;
      for (const auto& [name, line, value] : map.entries) {
        line_ = line;
        const auto key = std::ranges::find(keys, name, &Key::name);
        if (key == keys.end()) return Unknown(name, keys);
        if (!seen.insert(name == "mem" ? "memory" : name).second) {
          return Fail("'{}' is set twice", name);
        }
        if (value->kind != Kind::kNull) FEDAGG_TRY(key->read(*value).In(name));
      }
      return {};
    };
  }

  static Error Unknown(std::string_view name, const std::vector<Key>& keys) {
    std::vector<std::string_view> names(keys.size());
    std::ranges::transform(keys, names.begin(), &Key::name);
    return Fail("unknown key '{}'; those here are {}", name, fmt::join(names, ", "));
  }

  Status ForEach(const YamlNode& list, const Read& read) {
    line_ = list.line;
    if (list.items.empty()) return Fail("expected a list of one or more");
    for (const YamlNode* item : list.items) FEDAGG_TRY(read(*item));
    return {};
  }

  Read Path(fs::path& target) const {
    return Value(target, [this](std::string_view text) -> Result<fs::path> {
      return Resolve(FEDAGG_TRY(NonEmptyText(text)));
    });
  }

  fs::path Resolve(std::string_view text) const {
    if (text.starts_with("~/")) return fs::path(Environment("HOME")) / text.substr(2);
    std::error_code ignored;
    return fs::absolute(path_.parent_path() / text, ignored);
  }

  fs::path path_;
  size_t line_ = 1;
};
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

}  // namespace

Result<Series> ParseSeries(std::string_view bytes, const fs::path& path) {
  Series series;
  const auto read = [&](const YamlNode& document) -> Status {
    SpecReader reader(path);
    Result<Series> found = reader.ReadSeries(document);
    series = FEDAGG_TRY(std::move(found).In(reader.line()));
    return {};
  };
  FEDAGG_TRY(ReadYaml(bytes, path, read));
  return series;
}

}  // namespace fedagg::experiment
