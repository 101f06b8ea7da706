#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"

// Decoding the text files that people write, and measuring text for a terminal. No error quotes the
// text, which may be a secret.
namespace fedagg {

// Returns the text of a UTF-8 file, without a byte order mark, and with every kind of line end
// changed to "\n". For any other encoding, the error gives the first line that is not UTF-8.
Result<std::string> DecodeText(std::string_view bytes);

// Splits decoded text into lines, without their line ends.
std::vector<std::string_view> SplitLines(std::string_view text);

// Like Trim, but also removes no-break, wide and zero-width spaces.
std::string_view TrimUnicodeSpaces(std::string_view text);

// Fails if `text` has a no-break, wide or zero-width space. A reader cannot see the difference from
// a plain space, so the error names the character.
Status CheckSpacesArePlain(std::string_view text);

// Returns the number of columns that `text` takes in a terminal.
size_t DisplayWidth(std::string_view text);

}  // namespace fedagg
