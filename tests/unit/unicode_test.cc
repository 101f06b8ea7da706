#include "core/text/unicode.h"

#include "server/observe/report.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

using namespace std::string_literals;

TEST(DecodeText, GivesOneKindOfLineEndAndChangesNothingElse) {
  EXPECT_EQ(*DecodeText("\uFEFFa\r\nb\rc\n\r\nd"), "a\nb\nc\n\nd");
  EXPECT_EQ(*DecodeText("e\u0301 \u00E9\t\u00A0病\u200C"), "e\u0301 \u00E9\t\u00A0病\u200C");
  EXPECT_EQ(*DecodeText(""), "");
}

TEST(DecodeText, GivesTheLineThatIsNotUtf8) {
  EXPECT_THAT(DecodeText("a\rb\r\ncaf\xE9\n"), FailsWith("line 3 is not UTF-8"));
  EXPECT_THAT(DecodeText("\xFF\xFEz\0"s), FailsWith("not as UTF-16"));
  EXPECT_THAT(DecodeText("a\0b\0"s), FailsWith("line 1 is not UTF-8"));
}

TEST(UnicodeSpaces, AreTrimmedOrNamed) {
  EXPECT_EQ(TrimUnicodeSpaces("\u00A0 a\u3000b\u200B\r\n"), "a\u3000b");
  EXPECT_EQ(TrimUnicodeSpaces("\u00A0 "), "");
  EXPECT_THAT(CheckSpacesArePlain("é 病\t"), IsOk());
  EXPECT_THAT(CheckSpacesArePlain("1\u202F000"), FailsWith("no-break space (U+202F)"));
  EXPECT_THAT(CheckSpacesArePlain("a\u200B"), FailsWith("zero-width space (U+200B)"));
}

TEST(Tabulate, AlignsWideAndCombiningCharacters) {
  EXPECT_EQ(Tabulate({{"東京病院", "a"}, {"Zoe\u0308", "b"}, {"NAME", "c"}}),
            "東京病院  a\nZoe\u0308       b\nNAME      c\n");
}

}  // namespace
}  // namespace fedagg
