#pragma once

#include <optional>
#include <string>

#include "core/base/scalar.h"
#include "server/flower_app/app_files.h"

// What the server learns from an app's Python files, which it cannot run.
namespace fedagg {

// Covers the files that a plan comes from: the Python files and pyproject.toml.
std::string CodeChecksum(const AppFiles& files);

// Returns a line for each Python file, for sites that have their own copy of the app. Each task
// carries this list, so it fails for an app with thousands of files.
Result<std::string> SourceChecksums(const AppFiles& files);

// Returns a reason to think that the app may not trust its clients, such as "server_app.py mentions
// Krum". Such a word may also be in a comment, or in code that does not run.
std::optional<std::string> FindSignOfDefence(const AppFiles& files, const ScalarMap& run_config);

}  // namespace fedagg
