#include "core/net/s3/profile.h"

#include <sstream>

#include "core/io/file.h"
#include "core/system/environment.h"
#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

constexpr size_t kMaxFileBytes = size_t{16} << 20;

Result<Profile::Settings> ReadSection(const char* variable, std::string_view usual_name,
                                      std::string_view section) {
  std::string path = Environment(variable);
  if (path.empty()) path = fmt::format("~/.aws/{}", usual_name);
  if (path.starts_with("~/")) path.replace(0, 1, Environment("HOME"));
  if (!Exists(path)) return Profile::Settings();
  const std::string text = FEDAGG_TRY(File::ReadAll(path, kMaxFileBytes));
  return Profile::ParseSection(WithoutByteOrderMark(text), section).In(path);
}

// For the line `[ profile  "a b" ] # A comment`, returns `profile a b`.
std::string SectionName(std::string_view line) {
  std::string name(Trim(line.substr(1, line.find(']') - 1)));
  std::erase_if(name, [](char letter) { return letter == '"' || letter == '\''; });
  const size_t space = name.find_first_of(" \t");
  if (space == std::string::npos) return name;
  return fmt::format("{} {}", name.substr(0, space), Trim(name.substr(space)));
}

}  // namespace

Result<Profile> Profile::Read(const std::string& name) {
  Profile profile;
  profile.name_ = name;
  profile.settings_ = FEDAGG_TRY(ReadSection("AWS_SHARED_CREDENTIALS_FILE", "credentials", name));
  Settings config = FEDAGG_TRY(ReadSection("AWS_CONFIG_FILE", "config", "profile " + name));
  if (name == "default") config.merge(FEDAGG_TRY(ReadSection("AWS_CONFIG_FILE", "config", name)));
  // A session token is valid only with the keys from the same file.
  if (profile.settings_.contains("aws_access_key_id")) config.erase("aws_session_token");
  profile.settings_.merge(config);
  return profile;
}

Result<Profile::Settings> Profile::ParseSection(std::string_view text, std::string_view section) {
  Settings settings;
  bool is_inside = false;
  size_t setting_indent = std::string::npos;  // A line that is indented further is nested.
  std::istringstream lines{std::string(text)};
  size_t number = 0;
  for (std::string raw; std::getline(lines, raw);) {
    ++number;
    const std::string_view line = Trim(raw);
    const size_t indent = raw.find_first_not_of(" \t");
    if (line.empty() || line.starts_with('#') || line.starts_with(';') || indent > setting_indent)
      continue;
    if (line.starts_with('[')) {
      is_inside = SectionName(line) == section;
      setting_indent = std::string::npos;
      continue;
    }
    setting_indent = indent;
    if (!is_inside) continue;
    const size_t mark = line.find_first_of("=:");
    if (mark == std::string_view::npos) return Fail("line {} is not NAME = VALUE", number);
    settings[LowerCase(Trim(line.substr(0, mark)))] = Trim(line.substr(mark + 1));
  }
  return settings;
}

std::string Profile::Get(std::string_view key) const {
  const auto entry = settings_.find(key);
  return entry == settings_.end() ? "" : entry->second;
}

}  // namespace fedagg::s3
