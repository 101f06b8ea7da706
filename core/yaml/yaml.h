#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// One value of a YAML document, with aliases and `<<` merge keys resolved. The nodes that it points
// to live as long as the document.
struct YamlNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  struct Entry {
    std::string_view key;
    size_t line;
    const YamlNode* value;
  };

  Kind kind = Kind::kNull;
  size_t line = 1;

  // Of a scalar. `type` is "str" for one in quotes, else the name in a tag such as !!float, else
  // empty.
  std::string text;
  std::string type;

  std::vector<const YamlNode*> items;  // Of a list.
  std::vector<Entry> entries;          // Of a map, in the order of the file. No key is repeated.
};

// Gives `read` the map that is the whole of a file's `bytes`, or a null node if the file has no
// settings. The file is UTF-8, or UTF-16 with a byte order mark. Errors of syntax give the line.
Status ReadYaml(std::string_view bytes, const std::filesystem::path& path,
                const std::function<Status(const YamlNode&)>& read);

// "run.yaml:3".
std::string LineOf(const std::filesystem::path& path, size_t line);

// Fails unless the node is one value.
Result<std::string> TextOf(const YamlNode& node);

}  // namespace fedagg
