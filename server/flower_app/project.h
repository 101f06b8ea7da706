#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg {

inline constexpr const char* kProjectFile = "pyproject.toml";

// What the pyproject.toml of a Flower app says.
struct FlowerProject {
  static Result<FlowerProject> Parse(std::string_view text);

  // Returns the file for sites, with `entry_point` as its ClientApp. It leaves out the app's
  // federations, which may name the user's servers and keys.
  std::string ForSites(std::string_view entry_point) const;

  std::string id;  // PUBLISHER/NAME
  std::string version;
  std::string serverapp;  // This and the next one are MODULE:ATTRIBUTE.
  std::string clientapp;
  ScalarMap config;                  // The keys of nested tables are joined with dots.
  std::vector<std::string> include;  // The patterns of fab-include.
  std::vector<std::string> exclude;  // The patterns of fab-exclude.
  std::string text;
};

// Reads a TOML file of overrides for an app's configuration.
Result<ScalarMap> ReadRunConfig(const std::filesystem::path& path);

}  // namespace fedagg
