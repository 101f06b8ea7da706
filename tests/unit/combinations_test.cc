#include "server/config/combinations.h"

#include <ranges>

#include <fmt/ranges.h>

#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

std::string InMarkdown(const auto& names) {
  std::vector<std::string> words;
  for (const std::string_view name : names) {
    if (!name.empty())
      words.push_back(name[0] == '-' ? fmt::format("`{}`", name) : std::string(name));
  }
  return fmt::to_string(fmt::join(words, ", "));
}

// Returns the text that docs/combinations.md must have.
std::string TableForManual() {
  std::string text = fmt::format(
      "The features are: {}.\n\n| Feature | Cannot be combined with | Because |\n|---|---|---|\n",
      InMarkdown(Features() | std::views::transform(&Feature::name)));
  for (const auto& [feature, others, reason] : Conflicts()) {
    text += fmt::format("| {} | {} | {} |\n", InMarkdown(std::array{feature}), InMarkdown(others),
                        reason);
  }
  return text + "\n";
}

TEST(Combinations, TheManualShowsTheTableOfTheCode) {
  const std::string manual = Contents(FIXTURES "/../../docs/combinations.md");
  EXPECT_TRUE(manual.find(TableForManual()) != std::string::npos) << TableForManual();
}

}  // namespace
}  // namespace fedagg
