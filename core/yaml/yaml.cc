#include "core/yaml/yaml.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>

#include "core/text/text.h"
#include "core/text/unicode.h"
#include "core/text/units.h"
#include "core/yaml/yaml_parser.h"

namespace fedagg {
namespace {

using Kind = YamlNode::Kind;

constexpr size_t kMaxDepth = 32;

// One byte of YAML can make a node, and a node takes over a hundred bytes of memory.
constexpr size_t kMaxNodes = 100'000;

// libyaml compares each %TAG directive with every earlier directive, which takes quadratic time.
constexpr size_t kMaxTagDirectives = 100;

// The limit on the total size that aliases repeat. A few lines of aliases can expand to gigabytes.
constexpr size_t kMaxRepeatedBytes = size_t{8} << 20;

constexpr std::string_view kStandardTag = "tag:yaml.org,2002:";
constexpr auto kTypes =
    std::to_array<std::string_view>({"str", "int", "float", "bool", "seq", "map"});
constexpr auto kNulls = std::to_array<std::string_view>({"", "~", "null", "Null", "NULL"});

std::string_view View(const yaml_char_t* text) {
  return text != nullptr ? reinterpret_cast<const char*>(text) : "";
}

Result<std::string> TypeOf(std::string_view tag) {
  if (tag.empty()) return "";
  if (tag.starts_with(kStandardTag)) {
    const std::string_view type = tag.substr(kStandardTag.size());
    if (std::ranges::count(kTypes, type) > 0) return std::string(type);
  }
  return Fail("the tag '{}' is not supported; text that starts with ! needs quotes", tag);
}

// Zero bytes are ignored, so that directives in a UTF-16 file are counted too.
size_t CountTagDirectives(std::string bytes) {
  std::erase(bytes, '\0');
  size_t count = 0;
  for (size_t at = bytes.find("%TAG"); at != bytes.npos; at = bytes.find("%TAG", at + 1)) ++count;
  return count;
}

bool IsMergeKey(const YamlNode& key) { return key.text == "<<" && key.type.empty(); }

// Converts a map's `items`, in which keys and values alternate, into its `entries`. The map's own
// keys override merged keys, and an earlier merged key overrides a later merged key. After an
// error, `line` is the line of the bad entry.
Status MakeEntries(YamlNode& map, size_t& line) {
  std::set<std::string_view> keys;
  std::vector<YamlNode::Entry> own_entries;
  std::vector<const YamlNode*> merged_maps;
  for (size_t i = 0; i + 1 < map.items.size(); i += 2) {
    const YamlNode& key = *map.items[i];
    const YamlNode* value = map.items[i + 1];
    line = key.line;
    FEDAGG_TRY(TextOf(key).In("a key"));
    if (!keys.insert(key.text).second) return Fail("'{}' is set twice", key.text);
    if (!IsMergeKey(key)) {
      own_entries.push_back({key.text, key.line, value});
      continue;
    }
    merged_maps = value->kind == Kind::kList ? value->items : std::vector{value};
    const auto is_map = [](const YamlNode* node) { return node->kind == Kind::kMap; };
    if (!std::ranges::all_of(merged_maps, is_map)) return Fail("<< takes a map, or a list of maps");
  }
  for (const YamlNode* merged : merged_maps) {
    std::ranges::copy_if(merged->entries, std::back_inserter(map.entries),
                         [&](const auto& entry) { return keys.insert(entry.key).second; });
  }
  map.entries.insert(map.entries.end(), own_entries.begin(), own_entries.end());
  map.items.clear();
  return {};
}

// Builds the nodes of a file from the parser's events, and owns them.
class Document {
 public:
  Status Add(const yaml_event_t& event) {
    line_ = event.start_mark.line + 1;
    if (nodes_.size() > kMaxNodes)
      return Fail("keys and values are over the limit of {}", kMaxNodes);
    const auto& data = event.data;
    switch (event.type) {
      case YAML_SCALAR_EVENT:
        return AddScalar(event);
      case YAML_ALIAS_EVENT:
        return AddAlias(View(data.alias.anchor));
      case YAML_SEQUENCE_START_EVENT:
        return Open(Kind::kList, View(data.sequence_start.anchor), View(data.sequence_start.tag));
      case YAML_MAPPING_START_EVENT:
        return Open(Kind::kMap, View(data.mapping_start.anchor), View(data.mapping_start.tag));
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT:
        return Close();
      default:
        return {};
    }
  }

  const YamlNode& root() const { return *root_; }

  // The line number of the latest error.
  size_t line() const { return line_; }

 private:
  struct Subtree {
    YamlNode* node;
    size_t bytes;  // The memory that the node would take if its aliases were expanded.
    std::string anchor;
  };

  Status AddScalar(const yaml_event_t& event) {
    const auto& scalar = event.data.scalar;
    YamlNode& node = nodes_.emplace_back(YamlNode{.kind = Kind::kScalar, .line = line_});
    node.text.assign(scalar.value, scalar.value + scalar.length);
    node.type = FEDAGG_TRY(TypeOf(View(scalar.tag)));
    if (scalar.style == YAML_PLAIN_SCALAR_STYLE) {
      if (const Status plain = CheckSpacesArePlain(node.text); !plain.ok()) {
        return Fail("'{}': {}, or put the text in quotes", Truncate(node.text, 64),
                    plain.error().message);
      }
      if (node.type.empty() && std::ranges::count(kNulls, node.text) > 0) node.kind = Kind::kNull;
    } else if (node.type.empty()) {
      node.type = "str";
    }
    return Attach({&node, sizeof(YamlNode) + node.text.size(), std::string(View(scalar.anchor))});
  }

  Status AddAlias(std::string_view name) {
    const auto anchored = anchors_.find(name);
    if (anchored == anchors_.end()) {
      return Fail("no &{0} comes before *{0}; text that starts with * needs quotes", name);
    }
    repeated_bytes_ += anchored->second.bytes;
    if (repeated_bytes_ > kMaxRepeatedBytes) {
      return Fail("aliases repeat more than the limit of {}", FormatSize(kMaxRepeatedBytes));
    }
    return Attach({anchored->second.node, anchored->second.bytes});
  }

  Status Open(Kind kind, std::string_view anchor, std::string_view tag) {
    if (open_.size() == kMaxDepth) {
      return Fail("not valid YAML: it is nested more than {} levels deep", kMaxDepth);
    }
    FEDAGG_TRY(TypeOf(tag));
    YamlNode& node = nodes_.emplace_back(YamlNode{.kind = kind, .line = line_});
    open_.push_back({&node, sizeof(YamlNode), std::string(anchor)});
    return {};
  }

  Status Close() {
    const Subtree closed = std::move(open_.back());
    open_.pop_back();
    if (closed.node->kind == Kind::kMap) FEDAGG_TRY(MakeEntries(*closed.node, line_));
    return Attach(closed);
  }

  Status Attach(const Subtree& subtree) {
    if (!subtree.anchor.empty()) anchors_.insert_or_assign(subtree.anchor, subtree);
    if (open_.empty()) return SetRoot(*subtree.node);
    open_.back().node->items.push_back(subtree.node);
    open_.back().bytes += subtree.bytes;
    return {};
  }

  // A `---` at the end of a file starts an empty document, which is ignored.
  Status SetRoot(const YamlNode& node) {
    if (node.kind == Kind::kNull) return {};
    line_ = node.line;
    if (root_->kind != Kind::kNull) return Fail("a second document follows the settings");
    if (node.kind != Kind::kMap) return Fail("expected lines such as 'key: value'");
    root_ = &node;
    return {};
  }

  std::deque<YamlNode> nodes_{YamlNode()};  // A deque never moves its elements.
  const YamlNode* root_ = &nodes_.front();
  std::vector<Subtree> open_;  // The lists and maps that have not ended, outermost first.
  std::map<std::string, Subtree, std::less<>> anchors_;
  size_t repeated_bytes_ = 0;
  size_t line_ = 1;
};

}  // namespace

Status ReadYaml(std::string_view bytes, const std::filesystem::path& path,
                const std::function<Status(const YamlNode&)>& read) {
  if (CountTagDirectives(std::string(bytes)) > kMaxTagDirectives) {
    return Fail("{}: %TAG directives are over the limit of {}", path.string(), kMaxTagDirectives);
  }
  YamlParser parser(bytes, path);
  Document document;
  while (true) {
    const YamlEvent event = FEDAGG_TRY(parser.Next());
    if (event->type == YAML_STREAM_END_EVENT) return read(document.root());
    if (Status added = document.Add(*event); !added.ok()) {
      return std::move(added).In(LineOf(path, document.line()));
    }
  }
}

std::string LineOf(const std::filesystem::path& path, size_t line) {
  return fmt::format("{}:{}", path.string(), line);
}

Result<std::string> TextOf(const YamlNode& node) {
  if (node.kind == Kind::kScalar) return node.text;
  return Fail("expected one value, but found {}", node.kind == Kind::kNull  ? "none"
                                                  : node.kind == Kind::kMap ? "a map"
                                                                            : "a list");
}

}  // namespace fedagg
