#include "core/io/text_file.h"

#include "core/io/file.h"
#include "core/text/unicode.h"

namespace fedagg {

Result<std::string> ReadText(const std::filesystem::path& path, size_t limit) {
  return DecodeText(FEDAGG_TRY(File::ReadAll(path, limit))).In(path.string());
}

Result<std::string> ReadSecret(std::string_view path) {
  const std::string text = FEDAGG_TRY(ReadText(path, 4096));
  const std::string_view secret = TrimUnicodeSpaces(text);
  if (secret.empty()) return Fail("{} is empty", path);
  return std::string(secret);
}

}  // namespace fedagg
