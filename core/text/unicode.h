#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"

// Text as people save it, and as a terminal shows it. No error quotes the text, which may be a
// secret.
namespace fedagg {

// The text of a UTF-8 file, without a byte order mark and with "\n" for every kind of line end.
// For any other encoding, the error gives the first line that is not UTF-8.
Result<std::string> DecodeText(std::string_view bytes);

// The same for a file of at most `limit` bytes. Errors name the file.
Result<std::string> ReadText(const std::filesystem::path& path, size_t limit);

// The lines of decoded text, without their ends.
std::vector<std::string_view> SplitLines(std::string_view text);

// Like Trim, but also removes no-break, wide and zero-width spaces.
std::string_view TrimUnicodeSpaces(std::string_view text);

// Fails if `text` has a no-break, wide or zero-width space. A reader cannot see the difference from
// a plain space, so the error names the character.
Status CheckSpacesArePlain(std::string_view text);

// The columns that `text` takes in a terminal.
size_t DisplayWidth(std::string_view text);

}  // namespace fedagg
