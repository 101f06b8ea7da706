#include "cli/config_file.h"

#include <set>

#include "cli/yaml.h"
#include "core/base/file.h"

namespace fedagg::cli {
namespace {

// Calls `apply` with each key and value of a map.
template <typename Apply>
Status ForEachEntry(const YAML::Node& map, Apply apply) {
  std::set<std::string> seen;
  for (const auto& entry : map) {
    const std::string key = FEDAGG_TRY(TextOf(entry.first));
    if (!seen.insert(key).second) return Fail("'{}' is set twice", key);
    FEDAGG_TRY(apply(key, entry.second));
  }
  return {};
}

Status ApplyPair(const Flag& flag, const std::string& key, const YAML::Node& value) {
  const std::string text = FEDAGG_TRY(TextOf(value).In(key));
  const bool quoted = value.Tag() == "!" || value.Tag().ends_with(":str");
  return flag.set_pair(key, quoted ? Scalar(text) : TypedScalar(text));
}

// Either a map, or what the command line takes: KEY=VALUE, or a list of those.
Status ApplyPairs(const Flag& flag, const YAML::Node& node) {
  if (node.IsScalar()) return flag.set(node.Scalar());
  if (node.IsSequence()) {
    for (const YAML::Node& entry : node) {
      const std::string pair = FEDAGG_TRY(TextOf(entry));
      FEDAGG_TRY(flag.set(pair));
    }
    return {};
  }
  return ForEachEntry(node, [&](const std::string& key, const YAML::Node& value) {
    if (!value.IsMap() || !flag.TakesGroups()) return ApplyPair(flag, key, value);
    return ForEachEntry(value, [&](const std::string& member, const YAML::Node& setting) {
      return ApplyPair(flag, key + '.' + member, setting);
    });
  });
}

Status ApplyValue(const Flag& flag, const YAML::Node& node) {
  if (flag.set_pair) return ApplyPairs(flag, node);
  if (!flag.TakesList() || !node.IsSequence()) return flag.set(FEDAGG_TRY(TextOf(node)));
  std::vector<std::string> entries;
  for (const YAML::Node& entry : node) entries.push_back(FEDAGG_TRY(TextOf(entry)));
  return flag.SetList(entries);
}

Status ApplyEntry(const YAML::Node& key, const YAML::Node& value, std::span<const Flag> flags,
                  std::set<const Flag*>& seen) {
  const std::string name = FEDAGG_TRY(TextOf(key));
  const Flag* flag = FEDAGG_TRY(FindFlag(flags, name));
  if (!seen.insert(flag).second) return Fail("'{}' is set twice", name);
  return ApplyValue(*flag, value).In(name);
}

}  // namespace

Status ApplyConfigFile(const std::filesystem::path& path, std::span<const Flag> flags) {
  return ApplyConfig(FEDAGG_TRY(File::ReadAll(path, kMaxConfigBytes)), path, flags);
}

Status ApplyConfig(std::string text, const std::filesystem::path& path,
                   std::span<const Flag> flags) {
  return ReadYaml(std::move(text), path, [&](const YAML::Node& document) -> Status {
    std::set<const Flag*> seen;
    for (const auto& entry : document) {
      const std::string line = LineOf(path, entry.first.Mark());
      FEDAGG_TRY(ApplyEntry(entry.first, entry.second, flags, seen).In(line));
    }
    return {};
  });
}

}  // namespace fedagg::cli
