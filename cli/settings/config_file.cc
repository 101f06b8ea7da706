#include "cli/settings/config_file.h"

#include <set>

#include "cli/typed_scalar.h"
#include "core/io/file.h"
#include "core/text/units.h"
#include "core/yaml/yaml.h"

namespace fedagg::cli {
namespace {

using Kind = YamlNode::Kind;

Result<Scalar> ScalarOf(const YamlNode& node) {
  std::string text = FEDAGG_TRY(TextOf(node));
  if (node.type == "str") return text;
  Scalar value = FEDAGG_TRY(TypedScalar(text));
  const bool is_integer =
      std::holds_alternative<int64_t>(value) || std::holds_alternative<uint64_t>(value);
  if (node.type == "float" && is_integer) return *AsNumber(value);
  if (node.type.empty() || (node.type == "int" && is_integer) ||
      (node.type == "float" && std::holds_alternative<double>(value)) ||
      (node.type == "bool" && std::holds_alternative<bool>(value))) {
    return value;
  }
  return Fail("'{}' does not fit its tag !!{}", text, node.type);
}

// Sets flags from the entries of a file. It remembers the current line, for error messages.
class ConfigReader {
 public:
  explicit ConfigReader(std::span<const Flag> flags) : flags_(flags) {}

  Status Apply(const YamlNode& document) {
    std::set<const Flag*> seen;
    for (const auto& [name, line, value] : document.entries) {
      line_ = line;
      const Flag* flag = FEDAGG_TRY(FindFlag(flags_, name));
      if (!seen.insert(flag).second) return Fail("'{}' is set twice", name);
      FEDAGG_TRY((flag->set_pair ? ApplyPairs(*flag, *value) : ApplyValue(*flag, *value)).In(name));
    }
    return {};
  }

  size_t line() const { return line_; }

 private:
  static Status ApplyValue(const Flag& flag, const YamlNode& node) {
    if (!flag.TakesList() || node.kind != Kind::kList) return flag.set(FEDAGG_TRY(TextOf(node)));
    std::vector<std::string> entries;
    entries.reserve(node.items.size());
    for (const YamlNode* item : node.items) entries.push_back(FEDAGG_TRY(TextOf(*item)));
    // YAML aliases can make a list far longer than its file, and a flag may parse every entry. So
    // the size of the list is limited too.
    size_t bytes = 0;
    for (const std::string& entry : entries) bytes += entry.size();
    if (bytes <= kMaxConfigBytes) return flag.SetList(entries);
    return Fail("the list is over the limit of {}", FormatSize(kMaxConfigBytes));
  }

  // The value is a map, or it is written as on the command line: one KEY=VALUE, or a list of them.
  Status ApplyPairs(const Flag& flag, const YamlNode& node) {
    if (node.kind == Kind::kScalar) return flag.set(node.text);
    for (const YamlNode* item : node.items) {
      line_ = item->line;
      const std::string pair = FEDAGG_TRY(TextOf(*item));
      FEDAGG_TRY(flag.set(pair));
    }
    for (const YamlNode::Entry& entry : node.entries) {
      if (entry.value->kind != Kind::kMap || !flag.TakesGroups()) {
        FEDAGG_TRY(ApplyPair(flag, "", entry));
        continue;
      }
      for (const YamlNode::Entry& member : entry.value->entries) {
        FEDAGG_TRY(ApplyPair(flag, fmt::format("{}.", entry.key), member));
      }
    }
    return {};
  }

  Status ApplyPair(const Flag& flag, std::string_view prefix, const YamlNode::Entry& entry) {
    line_ = entry.line;
    const std::string key = fmt::format("{}{}", prefix, entry.key);
    // YAML reads {lr: 0,05} as two keys, lr and 05.
    if (entry.value->kind == Kind::kNull && ParseNumber<double>(entry.key)) {
      return Fail("the comma before '{}' ends a value: write a number such as 10000 or 0.05",
                  entry.key);
    }
    return flag.set_pair(key, FEDAGG_TRY(ScalarOf(*entry.value).In(Truncate(key, 64))));
  }

  std::span<const Flag> flags_;
  size_t line_ = 1;
};

}  // namespace

Status ApplyConfigFile(const std::filesystem::path& path, std::span<const Flag> flags) {
  return ApplyConfig(FEDAGG_TRY(File::ReadAll(path, kMaxConfigBytes)), path, flags);
}

Status ApplyConfig(std::string_view bytes, const std::filesystem::path& path,
                   std::span<const Flag> flags) {
  return ReadYaml(bytes, path, [&](const YamlNode& document) {
    ConfigReader reader(flags);
    Status applied = reader.Apply(document);
    return std::move(applied).In(LineOf(path, reader.line()));
  });
}

}  // namespace fedagg::cli
