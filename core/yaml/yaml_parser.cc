#include "core/yaml/yaml_parser.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "core/text/text.h"
#include "core/text/unicode.h"
#include "core/yaml/yaml.h"

namespace fedagg {
namespace {

// Fails with the likely cause of a syntax error at `mark`, if the text shows a common mistake.
Status CheckCommonMistakes(std::span<const std::string_view> lines, const yaml_mark_t& mark) {
  // YAML does not treat a Unicode space as a space, and joins its line to the next line. The error
  // then appears on a later line, so earlier lines are checked too.
  for (size_t index = std::min(mark.line + 1, lines.size()); index-- > 0;) {
    const std::string_view without_comment = lines[index].substr(0, lines[index].find('#'));
    FEDAGG_TRY(CheckSpacesArePlain(without_comment).In(fmt::format("line {}", index + 1)));
  }
  if (mark.line >= lines.size()) return {};
  const std::string_view line = lines[mark.line];
  if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
    return Fail("indent with spaces, not tabs");
  }
  if (line.ends_with(',') && mark.column + 1 == CountCharacters(line)) {
    return Fail("the line ends with a stray comma");
  }
  return {};
}

// Two unclosed quotes can pair up, so that one value swallows the settings between them. This
// detects that case: a quoted value of several lines that contains a word that looks like a key.
bool HasUnclosedQuote(const yaml_event_t& event) {
  if (event.type != YAML_SCALAR_EVENT || event.start_mark.line == event.end_mark.line) return false;
  const auto& scalar = event.data.scalar;
  if (scalar.style != YAML_SINGLE_QUOTED_SCALAR_STYLE &&
      scalar.style != YAML_DOUBLE_QUOTED_SCALAR_STYLE) {
    return false;
  }
  const std::string_view text(reinterpret_cast<const char*>(scalar.value), scalar.length);
  for (size_t colon = text.find(": "); colon != text.npos; colon = text.find(": ", colon + 1)) {
    if (colon > 0 && std::isalnum(static_cast<uint8_t>(text[colon - 1])) != 0) return true;
  }
  return false;
}

}  // namespace

void DeleteYamlEvent::operator()(yaml_event_t* event) const {
  yaml_event_delete(event);
  delete event;
}

YamlParser::YamlParser(std::string_view bytes, std::filesystem::path path)
    : bytes_(bytes.empty() ? "" : bytes), path_(std::move(path)) {  // libyaml refuses null.
  FEDAGG_CHECK(yaml_parser_initialize(&parser_) == 1);
  yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(bytes_.data()),
                               bytes_.size());
}

YamlParser::~YamlParser() { yaml_parser_delete(&parser_); }

Result<YamlEvent> YamlParser::Next() {
  YamlEvent event(new yaml_event_t{});
  if (yaml_parser_parse(&parser_, event.get()) != 1) {
    FEDAGG_CHECK(parser_.error != YAML_MEMORY_ERROR);
    return parser_.error == YAML_READER_ERROR ? EncodingError() : SyntaxError();
  }
  if (!HasUnclosedQuote(*event)) return event;
  return Fail("{}: a quote is not closed until line {}; close it, or start a long text with >",
              LineOf(path_, event->start_mark.line + 1), event->end_mark.line + 1);
}

Error YamlParser::EncodingError() const {
  if (const auto text = DecodeText(bytes_); !text.ok()) {
    return Fail("{}: {}", path_.string(), text.error().message);
  }
  const size_t line = std::ranges::count(bytes_.substr(0, parser_.problem_offset), '\n') + 1;
  return Fail("{}: not valid YAML: {}", LineOf(path_, line), parser_.problem);
}

Error YamlParser::SyntaxError() const {
  const std::string_view problem = parser_.problem;
  const std::string_view context = parser_.context != nullptr ? parser_.context : "";
  const size_t start_line = parser_.context_mark.line + 1;
  if (context == "while scanning a quoted scalar") {
    return Fail("{}: not valid YAML: a quote is not closed", LineOf(path_, start_line));
  }
  const size_t line = parser_.problem_mark.line + 1;
  std::string message = fmt::format("{}: not valid YAML: {}", LineOf(path_, line), problem);
  if (!context.empty() && start_line != line) {
    message += fmt::format(" {} that starts on line {}", context, start_line);
  }
  if (const auto text = DecodeText(bytes_); text.ok()) {
    const Status mistakes = CheckCommonMistakes(SplitLines(*text), parser_.problem_mark);
    if (!mistakes.ok()) message += "; " + mistakes.error().message;
  }
  return {message};
}

}  // namespace fedagg
