#include "cli/yaml.h"

#include <algorithm>
#include <sstream>

#include <yaml-cpp/eventhandler.h>

#include "core/base/text.h"

namespace fedagg::cli {
namespace {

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

Status ReadYaml(std::string text, const std::filesystem::path& path,
                const std::function<Status(const YAML::Node&)>& read) {
  // YAML lets a lone carriage return end a line, but yaml-cpp does not.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    const YAML::Node document = YAML::Load(text);
    if (!document.IsMap() && !document.IsNull()) {
      return Fail("{}: expected lines such as 'key: value'", LineOf(path, document.Mark()));
    }
    if (HasSecondDocument(text)) {
      return Fail("{}: a second document or a stray comma follows the settings", path.string());
    }
    return read(document);
  } catch (const YAML::Exception& error) {
    const bool tabs = text.find("\n\t") != std::string::npos;
    return Fail("{}: not valid YAML: {}{}", LineOf(path, error.mark), error.msg,
                tabs ? "; indent with spaces, not tabs" : "");
  }
}

std::string LineOf(const std::filesystem::path& path, const YAML::Mark& mark) {
  return fmt::format("{}:{}", path.string(), mark.line + 1);
}

Result<std::string> TextOf(const YAML::Node& node) {
  if (node.IsScalar()) {
    if (IsUtf8(node.Scalar())) return node.Scalar();
    return Fail("'{}' is not UTF-8: save the file in that encoding", node.Scalar());
  }
  return Fail("expected one value, but found {}", node.IsNull()  ? "none"
                                                  : node.IsMap() ? "a map"
                                                                 : "a list");
}

}  // namespace fedagg::cli
