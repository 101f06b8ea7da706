#include "cli/config_file.h"

#include <algorithm>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include "core/base/file.h"

namespace fedagg::cli {
namespace {

Result<std::string> TextOf(const YAML::Node& node) {
  if (node.IsScalar()) return node.Scalar();
  return Fail("expected one value, but found {}", node.IsNull()  ? "none"
                                                  : node.IsMap() ? "a map"
                                                                 : "a list");
}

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

class IgnoreEvents final : public YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(Mark) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}
};

// Not with YAML::LoadAll, which after a stray comma finds empty documents for ever.
bool HasSecondDocument(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  IgnoreEvents events;
  return parser.HandleNextDocument(events) && parser.HandleNextDocument(events);
}

}  // namespace

Status ApplyConfigFile(const std::filesystem::path& path, std::span<const Flag> flags) {
  return ApplyConfig(FEDAGG_TRY(File::ReadAll(path, kMaxConfigBytes)), path, flags);
}

Status ApplyConfig(std::string text, const std::filesystem::path& path,
                   std::span<const Flag> flags) {
  // YAML lets a lone carriage return end a line, but yaml-cpp does not.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  const auto at = [&](const YAML::Mark& mark) {
    return fmt::format("{}:{}", path.string(), mark.line + 1);
  };
  try {
    const YAML::Node document = YAML::Load(text);
    if (!document.IsMap() && !document.IsNull()) {
      return Fail("{}: expected lines such as 'rounds: 10'", at(document.Mark()));
    }
    if (HasSecondDocument(text)) {
      return Fail("{}: a second document or a stray comma follows the settings", path.string());
    }
    std::set<const Flag*> seen;
    for (const auto& entry : document) {
      FEDAGG_TRY(ApplyEntry(entry.first, entry.second, flags, seen).In(at(entry.first.Mark())));
    }
  } catch (const YAML::Exception& error) {
    const bool tabs = text.find("\n\t") != std::string::npos;
    return Fail("{}: not valid YAML: {}{}", at(error.mark), error.msg,
                tabs ? "; indent with spaces, not tabs" : "");
  }
  return {};
}

}  // namespace fedagg::cli
