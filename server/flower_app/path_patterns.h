#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fedagg {

// A list of patterns in the syntax of .gitignore. The last pattern that matches a path decides.
class PathPatterns {
 public:
  PathPatterns() = default;
  explicit PathPatterns(const std::vector<std::string>& lines);

  // Takes the text of a .gitignore file.
  static PathPatterns FromText(std::string_view text);

  // `path` is relative, and has slashes. A pattern for a folder matches everything in that folder.
  bool Matches(std::string_view path, bool is_folder = false) const;

 private:
  struct Pattern {
    std::vector<std::string> parts;  // A part is "**", or a pattern for fnmatch.
    bool is_negated = false;
    bool only_folders = false;
  };

  std::vector<Pattern> patterns_;
};

}  // namespace fedagg
