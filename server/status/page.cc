#include "server/status/page.h"

#include <fmt/format.h>

#include "core/crypto/hash.h"
#include "core/crypto/secret_random.h"
#include "core/json/json.h"

namespace fedagg {
namespace {

// The build generates these includes from the files in page/.
constexpr std::string_view kStyle =
#include "status_page/style.inc"
    ;
constexpr std::string_view kSharedScript =
#include "status_page/shared_script.inc"
    ;
constexpr std::string_view kStatusBody =
#include "status_page/status_body.inc"
    ;
constexpr std::string_view kStatusScript =
#include "status_page/status_script.inc"
    ;
constexpr std::string_view kCompareBody =
#include "status_page/compare_body.inc"
    ;
constexpr std::string_view kCompareScript =
#include "status_page/compare_script.inc"
    ;

// Escapes each <, so that the JSON cannot end its <script> element. In JSON a < can occur only in a
// string, where the escape has the same meaning.
std::string EscapeForScript(std::string_view json) {
  std::string text;
  text.reserve(json.size());
  for (const char character : json) {
    if (character == '<') {
      text += "\\u003c";
    } else {
      text += character;
    }
  }
  return text;
}

std::string Page(std::string_view body, std::string_view script, std::string_view saved) {
  return fmt::format(
      R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; )"
      R"(connect-src 'self'; img-src data:; script-src 'nonce-{0}'; style-src 'nonce-{0}'">
<title>fedagg</title>
<link rel="icon" href="data:,">
<style nonce="{0}">{1}</style>
{2}<script type="application/json" id="saved">{3}</script>
<script type="module" nonce="{0}">{4}{5}</script>
</html>
)",
      crypto::Sha256(crypto::RandomBytes(16)), kStyle, body, EscapeForScript(saved), kSharedScript,
      script);
}

}  // namespace

std::string LivePage() { return Page(kStatusBody, kStatusScript, "null"); }

std::string ComparisonPage(std::string_view comparison) {
  return Page(kCompareBody, kCompareScript, comparison);
}

Result<std::string> SavedPage(std::string_view status,
                              const std::function<Result<std::string>(size_t)>& record) {
  const auto indices_in = [](const json::Parsed& json) -> Result<std::vector<size_t>> {
    std::vector<size_t> indices;
    for (const json::Parsed& attempt : json.at("attempts")) {
      indices.push_back(json::CountOf(attempt.at("index")));
    }
    return indices;
  };
  std::vector<size_t> indices = FEDAGG_TRY(json::Read(status, indices_in));
  std::string records;
  for (; !indices.empty(); indices.pop_back()) {
    const std::string line = FEDAGG_TRY(record(indices.back()));
    if (records.size() + line.size() > kMaxRecordBytesInPage) break;
    records += fmt::format(R"({}"{}":{})", records.empty() ? "" : ",", indices.back(), line);
  }
  return Page(kStatusBody, kStatusScript,
              fmt::format(R"({{"status":{},"records":{{{}}}}})", status, records));
}

}  // namespace fedagg
