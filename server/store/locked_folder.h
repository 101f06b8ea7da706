#pragma once

#include <filesystem>
#include <functional>

#include "core/io/file.h"

namespace fedagg {

// A folder that this process has locked. A user may delete the folder and start another run at the
// same path. So all writes use a pinned path, which always leads to the folder that was locked.
class LockedFolder {
 public:
  // Creates the folder if it does not exist. The lock lasts until this object is destroyed.
  static Result<LockedFolder> Open(const std::filesystem::path& path);

  // Write through this path only within Write.
  const std::filesystem::path& pinned_path() const { return pinned_path_; }

  // Fails if the folder was removed, or if its path now leads to another folder. Thread-safe.
  Status CheckStillAtPath() const;

  // Calls `write` if the folder is still at its path. In an error message, the pinned path is
  // replaced by the path that the user gave.
  Status Write(const std::function<Status()>& write) const;

  // No write may follow.
  void Unlock() const { lock_.Unlock(); }

 private:
  LockedFolder(std::filesystem::path path, File lock)
      : path_(std::move(path)), lock_(std::move(lock)), pinned_path_(lock_.PinnedPath()) {}

  std::filesystem::path path_;
  File lock_;
  std::filesystem::path pinned_path_;
};

}  // namespace fedagg
