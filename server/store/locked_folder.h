#pragma once

#include <filesystem>
#include <functional>

#include "core/io/file.h"

namespace fedagg {

// A folder that this process has locked. A user may delete it meanwhile, and start another run
// under its name. So writes go by a path that leads to the locked folder, whatever happens to the
// name.
class LockedFolder {
 public:
  // Creates the folder if need be. The lock lasts until this is destroyed.
  static Result<LockedFolder> Open(const std::filesystem::path& path);

  // Use it only within Write.
  const std::filesystem::path& pinned_path() const { return pinned_path_; }

  // Fails once the name leads to nothing, or to another folder. For any thread.
  Status CheckHasItsName() const;

  // Calls `write` if the folder still has its name. An error has that name, not the pinned path.
  Status Write(const std::function<Status()>& write) const;

 private:
  LockedFolder(std::filesystem::path path, File lock)
      : path_(std::move(path)), lock_(std::move(lock)), pinned_path_(lock_.PinnedPath()) {}

  std::filesystem::path path_;
  File lock_;
  std::filesystem::path pinned_path_;
};

}  // namespace fedagg
