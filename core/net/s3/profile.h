#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg::s3 {

// One profile from the config file and the credentials file that Amazon's tools share.
class Profile {
 public:
  using Settings = std::map<std::string, std::string, std::less<>>;

  // The profile is empty if neither file has it. The credentials file overrides the config file.
  static Result<Profile> Read(const std::string& name);

  // Returns the settings in one section of such a file, without nested settings. No error quotes
  // the text.
  static Result<Settings> ParseSection(std::string_view text, std::string_view section);

  const std::string& name() const { return name_; }
  bool empty() const { return settings_.empty(); }

  // Returns an empty string if the key is not set.
  std::string Get(std::string_view key) const;

 private:
  std::string name_;
  Settings settings_;
};

}  // namespace fedagg::s3
