#include "server/flower_app/project.h"

#include <sstream>

#include <toml++/toml.h>

#include "core/io/file.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

constexpr size_t kMaxProjectBytes = size_t{256} << 10;
constexpr size_t kMaxDotsInLine = 256;

// The library limits how deep values nest, but not dotted keys, and it frees its tables by
// recursion.
Status CheckProjectLimits(std::string_view text) {
  if (text.size() > kMaxProjectBytes) return Fail("it is over the limit of 256 KiB");
  if (text.find('\0') != text.npos || !IsUtf8(text)) return Fail("it is not saved as UTF-8");
  size_t dots = 0;
  for (const char letter : text) {
    dots = letter == '\n' ? 0 : dots + (letter == '.' ? 1 : 0);
    if (dots > kMaxDotsInLine) return Fail("a line has over {} dots", kMaxDotsInLine);
  }
  return {};
}

Result<toml::table> ParseToml(std::string_view text) {
  FEDAGG_TRY(CheckProjectLimits(text));
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    return Fail("line {}: {}", error.source().begin.line, error.description());
  }
}

Result<std::string> TextAt(const toml::table& root, std::string_view path) {
  if (auto text = root.at_path(path).value<std::string>()) return *std::move(text);
  return Fail("it has no text for {}, which a Flower app needs", path);
}

Result<std::vector<std::string>> PatternsAt(const toml::table& root, std::string_view path) {
  std::vector<std::string> patterns;
  const auto node = root.at_path(path);
  if (!node) return patterns;
  const toml::array* list = node.as_array();
  if (list == nullptr || !list->is_homogeneous(toml::node_type::string)) {
    return Fail("{} is not a list of patterns", path);
  }
  for (const toml::node& entry : *list) patterns.push_back(entry.value_or(std::string()));
  return patterns;
}

// NOLINTNEXTLINE(misc-no-recursion): ParseToml limits the depth.
Status Flatten(const toml::table& table, const std::string& prefix, ScalarMap& config) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    if (const auto* nested = node.as_table()) {
      FEDAGG_TRY(Flatten(*nested, key + '.', config));
    } else if (const auto* flag = node.as_boolean()) {
      config[key] = flag->get();
    } else if (const auto* integer = node.as_integer()) {
      config[key] = integer->get();
    } else if (const auto* number = node.as_floating_point()) {
      config[key] = number->get();
    } else if (const auto* text = node.as_string()) {
      config[key] = text->get();
    } else {
      return Fail("'{}' in the app's configuration is not a number, a boolean or a text", key);
    }
  }
  return {};
}

}  // namespace

Result<FlowerProject> FlowerProject::Parse(std::string_view text) {
  const toml::table root = FEDAGG_TRY(ParseToml(text));
  FlowerProject project{.text = std::string(text)};
  project.id = FEDAGG_TRY(TextAt(root, "tool.flwr.app.publisher")) + '/';
  project.id += FEDAGG_TRY(TextAt(root, "project.name"));
  project.version = FEDAGG_TRY(TextAt(root, "project.version"));
  project.serverapp = FEDAGG_TRY(TextAt(root, "tool.flwr.app.components.serverapp"));
  project.clientapp = FEDAGG_TRY(TextAt(root, "tool.flwr.app.components.clientapp"));
  project.include = FEDAGG_TRY(PatternsAt(root, "tool.flwr.app.fab-include"));
  project.exclude = FEDAGG_TRY(PatternsAt(root, "tool.flwr.app.fab-exclude"));
  if (const auto* config = root.at_path("tool.flwr.app.config").as_table()) {
    FEDAGG_TRY(Flatten(*config, "", project.config));
  }
  return project;
}

std::string FlowerProject::ForSites(std::string_view entry_point) const {
  toml::table root = *ParseToml(text);
  root.at_path("tool.flwr").as_table()->erase("federations");
  root.at_path("tool.flwr.app.components").as_table()->insert_or_assign("clientapp", entry_point);
  std::ostringstream out;
  out << toml::toml_formatter(root, toml::format_flags::allow_unicode_strings) << '\n';
  return out.str();
}

Result<ScalarMap> ReadRunConfig(const std::filesystem::path& path) {
  const std::string text = FEDAGG_TRY(File::ReadAll(path, kMaxProjectBytes));
  const toml::table root = FEDAGG_TRY(ParseToml(text).In(path.string()));
  ScalarMap config;
  FEDAGG_TRY(Flatten(root, "", config).In(path.string()));
  return config;
}

}  // namespace fedagg
