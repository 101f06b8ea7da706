#include "server/control/control_file.h"

#include <sys/stat.h>

#include "core/io/file.h"
#include "core/io/text_file.h"
#include "core/json/json.h"
#include "core/text/unicode.h"
#include "server/store/run_folder.h"

namespace fedagg::http {
namespace {

constexpr size_t kMinTokenLength = 16;
constexpr size_t kMaxBytes = 4096;

// Returns the folder's device and inode, which are the same through every path or mount that leads
// to the folder.
std::string IdentityOf(const std::filesystem::path& folder) {
  struct stat status{};
  stat(folder.c_str(), &status);
  return fmt::format("{}:{}", status.st_dev, status.st_ino);
}

}  // namespace

Result<std::optional<ControlFile>> ControlFile::Read(const std::filesystem::path& folder) {
  if (!Exists(folder / kControlFile)) return std::nullopt;
  const std::string text = FEDAGG_TRY(File::ReadAll(folder / kControlFile, kMaxBytes));
  const auto decode = [&](const json::Parsed& json) -> Result<std::optional<ControlFile>> {
    if (json.at("folder") != IdentityOf(folder)) return std::nullopt;
    std::string token = FEDAGG_TRY(ParseAdminToken(json.at("token").get<std::string>()));
    std::string url = json.at("url");
    return ControlFile{std::move(url), std::move(token)};
  };
  return json::Read(text, decode).In((folder / kControlFile).string());
}

Status ControlFile::Write(const std::filesystem::path& folder) const {
  const std::string text = json::Dump(
      {{"version", 1}, {"url", url}, {"token", token}, {"folder", IdentityOf(folder)}}, 2);
  return File::ReplacePrivately(folder / kControlFile, AsBytes(text));
}

Result<std::string> ParseAdminToken(std::string_view text) {
  text = TrimUnicodeSpaces(text);
  if (text.size() >= kMinTokenLength && IsVisibleAscii(text)) return std::string(text);
  return Fail("an admin token is at least {} characters of ASCII, without spaces", kMinTokenLength);
}

Result<std::string> ReadAdminToken(std::string_view path) {
  const std::string text = FEDAGG_TRY(ReadText(path, kMaxBytes));
  return ParseAdminToken(text);
}

}  // namespace fedagg::http
