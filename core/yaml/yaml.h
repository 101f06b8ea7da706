#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// One value of a YAML document, with aliases and `<<` merge keys resolved. Nodes are valid only
// until ReadYaml returns.
struct YamlNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  struct Entry {
    std::string_view key;
    size_t line;
    const YamlNode* value;
  };

  Kind kind = Kind::kNull;
  size_t line = 1;

  // These two fields are for a scalar. `type` is the name in its tag, such as "float" for !!float.
  // Without a tag, `type` is "str" for quoted or block text, and otherwise empty.
  std::string text;
  std::string type;

  std::vector<const YamlNode*> items;  // For a list.
  std::vector<Entry> entries;          // For a map, in the file's order. No key is repeated.
};

// Parses a file's `bytes`, and calls `read` with the top-level map, or with a null node if the file
// has no settings. The file must be UTF-8, or UTF-16 with a byte order mark. A syntax error gives
// its line number.
Status ReadYaml(std::string_view bytes, const std::filesystem::path& path,
                const std::function<Status(const YamlNode&)>& read);

// Returns text such as "run.yaml:3".
std::string LineOf(const std::filesystem::path& path, size_t line);

// Returns the text of a scalar. Fails for any other kind of node.
Result<std::string> TextOf(const YamlNode& node);

}  // namespace fedagg
