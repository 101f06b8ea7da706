#include "server/flower_app/path_patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "core/text/text.h"

namespace fedagg {
namespace {

std::vector<std::string> SplitAt(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    if (end > begin) parts.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

// For each n, returns whether the pattern matches the first n names of the path.
std::vector<bool> MatchedPrefixes(const std::vector<std::string>& pattern,
                                  const std::vector<std::string>& names) {
  std::vector<bool> matched(names.size() + 1);
  matched[0] = true;
  for (const std::string& part : pattern) {
    std::vector<bool> next(matched.size());
    for (size_t n = 0; n < next.size(); ++n) {
      next[n] = part == "**" ? matched[n] || (n > 0 && next[n - 1])
                             : n > 0 && matched[n - 1] &&
                                   fnmatch(part.c_str(), names[n - 1].c_str(), 0) == 0;
    }
    matched = std::move(next);
  }
  return matched;
}

}  // namespace

PathPatterns::PathPatterns(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    std::string_view text = Trim(line);
    if (text.empty() || text.starts_with('#')) continue;
    Pattern pattern{.is_negated = text.starts_with('!'), .only_folders = text.ends_with('/')};
    text.remove_prefix(pattern.is_negated ? 1 : 0);
    pattern.parts = SplitAt(text, "/");
    if (pattern.parts.empty()) continue;
    const bool is_anchored = text.starts_with('/') || pattern.parts.size() > 1;
    if (pattern.parts.back() == "**") pattern.parts.back() = "*";
    if (!is_anchored) pattern.parts.insert(pattern.parts.begin(), "**");
    patterns_.push_back(std::move(pattern));
  }
}

PathPatterns PathPatterns::FromText(std::string_view text) {
  return PathPatterns(SplitAt(WithoutByteOrderMark(text), "\r\n"));
}

bool PathPatterns::Matches(std::string_view path, bool is_folder) const {
  const std::vector<std::string> names = SplitAt(path, "/");
  for (const Pattern& pattern : patterns_ | std::views::reverse) {
    std::vector<bool> matched = MatchedPrefixes(pattern.parts, names);
    if (pattern.only_folders && !is_folder) matched.pop_back();
    if (std::ranges::count(matched, true) > 0) return !pattern.is_negated;
  }
  return false;
}

}  // namespace fedagg
