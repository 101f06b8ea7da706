#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg::s3 {

// One profile of the config and credentials files that Amazon's tools share.
class Profile {
 public:
  using Settings = std::map<std::string, std::string, std::less<>>;

  // The profile is empty if neither file has it. The credentials file overrides the config file.
  static Result<Profile> Read(const std::string& name);

  // The settings in one section of such a file's text. Nested settings are left out. No error
  // quotes the text.
  static Result<Settings> ParseSection(std::string_view text, std::string_view section);

  const std::string& name() const { return name_; }
  bool empty() const { return settings_.empty(); }

  // Empty if it is not set.
  std::string Get(std::string_view key) const;

 private:
  std::string name_;
  Settings settings_;
};

}  // namespace fedagg::s3
