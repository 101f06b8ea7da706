#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "core/base/result.h"

// The files of a Flower app, and the bundle (FAB) in which SuperNodes get them.
namespace fedagg {

// Flower's limit on a bundle. Here it also limits the files before they are compressed.
inline constexpr size_t kMaxAppBytes = size_t{10} << 20;

// The contents of each file, by its path within the app.
using AppFiles = std::map<std::string, std::string>;

// Reads the files that `flwr build` would bundle. It also leaves out hidden files, symbolic links,
// Python environments and run folders, because these may hold secrets.
Result<AppFiles> ReadAppFolder(const std::filesystem::path& folder);

// Reads a bundle, without its list of contents.
Result<AppFiles> ReadFab(std::string_view fab);

Result<std::string> MakeFab(const AppFiles& files);

}  // namespace fedagg
