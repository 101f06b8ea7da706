#pragma once

#include <yaml.h>

#include <filesystem>
#include <memory>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

struct DeleteYamlEvent {
  void operator()(yaml_event_t* event) const;
};
using YamlEvent = std::unique_ptr<yaml_event_t, DeleteYamlEvent>;

// Owns a libyaml parser, and turns its errors into messages that suggest a fix. `bytes` must
// outlive the parser.
class YamlParser {
 public:
  YamlParser(std::string_view bytes, std::filesystem::path path);
  YamlParser(const YamlParser&) = delete;
  YamlParser& operator=(const YamlParser&) = delete;
  ~YamlParser();

  // Returns the next event. An error names the file and the line.
  Result<YamlEvent> Next();

 private:
  Error EncodingError() const;
  Error SyntaxError() const;

  std::string_view bytes_;
  std::filesystem::path path_;
  yaml_parser_t parser_{};
};

}  // namespace fedagg
